"""The screen's inference, against enumeration of every case on small problems."""

from itertools import pairwise, product

import numpy as np
import pytest

from metaopt.search.pooled.inference.beliefs import Beliefs
from metaopt.search.pooled.inference.effects import (
    BREAK_PRIOR,
    CERTAIN,
    FIX_PRIOR,
    OWN_FIX,
    Effects,
)
from metaopt.search.pooled.inference.flips import Flips
from metaopt.search.pooled.inference.task_states import PASS, task_states

COMMITS, TASKS = 3, 2


def enumerate_chain(model, tallies, rates):
    """One task's likelihood, the posterior of each state, and the chance of each move."""
    moves, states = model.moves(model.prior), len(model.prior)
    emitted = np.exp(tallies[:, model.outcomes] @ np.log(model.emission).T)
    total, posterior, moved = 0, np.zeros((COMMITS + 1, states)), np.zeros((2, COMMITS))
    for path in product(range(states), repeat=COMMITS + 1):
        weight = model.prior[path[0]] * emitted[range(COMMITS + 1), path].prod()
        shares = np.zeros((2, COMMITS))
        for commit, (old, new) in enumerate(pairwise(path)):
            ways = rates[:, commit] * moves[:, old, new]
            stay = (1 - rates[:, commit] @ moves[:, old].sum(1)) * (old == new)
            weight *= ways.sum() + stay
            shares[:, commit] = ways / (ways.sum() + stay)
        total += weight
        posterior[range(COMMITS + 1), path] += weight
        moved += weight * shares
    return total, posterior / total, moved / total


@pytest.mark.parametrize("repeatable", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_states_flips_and_slopes_match_a_sum_over_every_path(seed, repeatable):
    rng, model = np.random.default_rng(seed), task_states(repeatable, False)
    tallies = np.zeros((COMMITS + 1, PASS + 1, TASKS), "f")
    tallies[:, [0, PASS]] = rng.poisson(0.6, (COMMITS + 1, 2, TASKS))
    rates = rng.uniform(0.02, 0.4, (2, COMMITS, TASKS)).astype("f")
    flips = Flips(model, tallies, rates, model.prior, model.prior)
    for task in range(TASKS):
        total, posterior, moved = enumerate_chain(model, tallies[..., task], rates[..., task])
        assert flips.states[..., task] == pytest.approx(posterior, abs=2e-3)
        assert flips.chance[..., task] == pytest.approx(moved, abs=2e-3)
        raised = rates[..., task].copy()
        raised[0, 1] += 0.1
        ratio = enumerate_chain(model, tallies[..., task], raised)[0] / total
        assert 1 + 0.1 * flips.slope[0, 1, task] == pytest.approx(ratio, rel=5e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_commits_effect_matches_a_sum_over_every_share_and_own_task(seed):
    rng, tasks = np.random.default_rng(seed), 4
    unmoved, moved = rng.uniform(0.05, 1, (2, tasks))  # each task's likelihood either way
    aims, rates = rng.dirichlet(np.ones(tasks)), rng.uniform(0.05, 0.3, tasks)
    slope = (moved - unmoved) / (unmoved + rates * (moved - unmoved))
    effects, focus = Effects(FIX_PRIOR, OWN_FIX), rng.uniform(0.5, 3, tasks)
    belief, cavity = effects.fit(*(r[None].astype("f") for r in (aims, focus, rates, slope)))

    exact, weights, weighted = np.zeros(len(effects.shares)), np.zeros(tasks), np.zeros(tasks)
    for (effect, share), own in product(enumerate(effects.shares), range(tasks)):
        is_own = effects.fixes_own[effect] * (np.arange(tasks) == own)
        rate = np.where(is_own, CERTAIN, np.minimum(share * focus, CERTAIN))
        likelihood = unmoved + rate * (moved - unmoved)
        joint = effects.mix[effect] * aims[own] * likelihood.prod()
        exact[effect] += joint
        weights += joint / likelihood
        weighted += joint / likelihood * rate
    assert belief[0] == pytest.approx(exact / exact.sum(), abs=1e-4)
    assert cavity[0] == pytest.approx(weighted / weights, abs=1e-4)


def test_a_repeatable_result_overrules_what_was_carried_over_from_other_trees():
    beliefs = Beliefs(20, True, (Effects(FIX_PRIOR, OWN_FIX), Effects(BREAK_PRIOR)))
    beliefs.carried[0, PASS] = 4
    beliefs.add(1, range(6))
    for task in range(6):
        beliefs.tell(beliefs.ask(task, 0), 0)
        beliefs.tell(beliefs.ask(task, 1), PASS)
    beliefs.fit()
    assert beliefs.kept == [1] and sorted(beliefs.verdict(1).fixed) == list(range(6))


@pytest.mark.parametrize(("tasks", "failing"), [(20, 4), (75, 10), (250, 50)])
@pytest.mark.parametrize(("fixed", "broken"), [(0, 0), (1, 0), (1, 1), (1, 2), (2, 1), (3, 4)])
def test_with_every_result_known_a_commit_is_kept_if_it_fixed_more_than_it_broke(
    tasks, failing, fixed, broken
):
    beliefs = Beliefs(tasks, True, (Effects(FIX_PRIOR, OWN_FIX), Effects(BREAK_PRIOR)))
    beliefs.add(1, range(max(fixed, 1)))
    for task in range(tasks):
        beliefs.tell(beliefs.ask(task, 0), PASS * (task >= failing))
        beliefs.tell(beliefs.ask(task, 1), PASS * (task < fixed or task >= failing + broken))
    for _ in range(8):
        beliefs.fit()
    assert beliefs.kept == [1] * (fixed > broken)


def test_a_commit_is_not_given_up_for_failures_that_a_later_one_may_cause():
    beliefs = Beliefs(60, True, (Effects(FIX_PRIOR, OWN_FIX), Effects(BREAK_PRIOR)))
    beliefs.add(1, range(12))
    beliefs.add(2, [])
    for task in range(60):
        beliefs.tell(beliefs.ask(task, 0), PASS * (task >= 12))
        beliefs.tell(beliefs.ask(task, 2), 0)
    for task in (0, *range(12, 30)):
        beliefs.tell(beliefs.ask(task, 1), PASS * (task != 12))
    for _ in range(8):
        beliefs.fit()
    assert beliefs.kept == [1]


def test_fixes_that_any_commit_of_a_stack_may_have_made_go_to_the_one_written_for_them():
    beliefs = Beliefs(60, True, (Effects(FIX_PRIOR, OWN_FIX), Effects(BREAK_PRIOR)))
    for task in range(60):
        beliefs.tell(beliefs.ask(task, 0), 0)
    beliefs.fit()
    for commit in range(3):
        beliefs.add(commit, range(10 * commit, 10 * commit + 10))
    for task in range(60):
        beliefs.tell(beliefs.ask(task, 3), PASS * (task in range(10, 18)))
    for _ in range(8):
        beliefs.fit()
    assert beliefs.kept == [1] and sorted(beliefs.verdict(1).fixed) == list(range(10, 18))
