"""The only look at the sealed test split: the best candidate against the baseline, in pairs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from metaopt.concurrency import first, map_limited
from metaopt.errors import BudgetExhausted
from metaopt.evaluation import Evaluator
from metaopt.evaluation.evaluator import AFRESH, require_graded
from metaopt.records import Rollout, Splits, Task
from metaopt.search import must_pass
from metaopt.search.population import noise
from metaopt.stats import Gain
from metaopt.store.state import PairedResult

TRIAL = "test"
# A noisy agent runs each of so few tasks this many more times. With more tasks, one trial shows
# the gains that runs usually make. With more trials, little is added and coverage suffers.
FEW_TASKS, REPEATS = 50, 2
REPEATS_SHARE = 0.05  # of the budget, the most that is kept back for them


def keep_back(evaluator: Evaluator, splits: Splits) -> None:
    budget, objective = evaluator.budget, evaluator.objective
    checks = must_pass.rollouts_to_check(must_pass.required_tasks(objective, splits))
    is_tested = splits.test and (budget.limits.edits != 0 or objective.candidate_model)
    budget.keep_back(2 * len(splits.test) + checks if is_tested else 0)


def keep_back_repeats(evaluator: Evaluator, splits: Splits) -> None:
    """Call it once a rollout's cost is known. Expensive repeats get only what the search leaves."""
    budget, repeats = evaluator.budget, 2 * REPEATS * len(splits.test)
    whole = int(repeats / REPEATS_SHARE)
    is_quick = whole * budget.rollout_seconds.value <= 3600 * budget.left()["hours"]
    is_cheap = is_quick and not budget.short_of(whole)
    if budget.kept_back and is_cheap and may_repeat(len(splits.test), evaluator.repeatable):
        budget.kept_back += repeats


def may_repeat(tasks: int, repeatable: bool) -> bool:
    return tasks <= FEW_TASKS and not repeatable


async def compare(
    evaluator: Evaluator, baseline: str, best: str, splits: Splits, look: int
) -> tuple[PairedResult | None, list[must_pass.Required]]:
    """The result, and the must-pass tasks that this run's edits break.

    Should the budget end first, the pairs that were finished in order are compared.
    """
    evaluator.budget.kept_back = 0
    objective, trees, tasks = evaluator.objective, (baseline, best), splits.test
    # A later look runs the baseline again too: the provider may have changed since the last.
    trial = TRIAL if look == 1 else f"{AFRESH if evaluator.repeatable else ''}{TRIAL} {look}"
    # Val decides on repeats. Were test to decide, each would be another chance of a false gain.
    is_noisy = any(noise(evaluator.store, tree) for tree in trees)
    wanted = REPEATS if is_noisy and may_repeat(len(tasks), evaluator.repeatable) else 0
    repeats = [f"{trial} repeat {number + 1}" for number in range(wanted)]
    required = must_pass.required_tasks(objective, splits) if best != baseline else []
    found, own = must_pass.Findings([], required), list[must_pass.Required]()
    inherited = evaluator.store.state.inherited

    async def run() -> None:
        nonlocal found, own
        await _run_pairs(evaluator, trees, tasks, trial)
        found = await must_pass.check(evaluator, *trees, required, {"test": trial})
        own = found.broken
        if inherited and not any(found):  # An export also ships the earlier run's edits.
            origin = objective.reference(inherited.origin.tree)
            found = must_pass.Findings([], required)
            found = await must_pass.check(evaluator, origin, best, required, {"test": trial})
        for again in [] if found.broken else repeats:
            done = len(_finished(evaluator, trees, tasks, again))
            if not evaluator.budget.short_of(2 * (len(tasks) - done)):
                await _run_pairs(evaluator, trees, tasks, again)

    with suppress(BudgetExhausted):
        await first(run(), evaluator.budget.keep_time())
    evaluator.outages.require_none()
    if not (result := _conclude(evaluator, trees, tasks, trial, repeats, look)):
        return None, own
    checked = found.json(len(required))
    return replace(result, verdict=found.limit(result.verdict), must_pass=checked), own


def _conclude(
    evaluator: Evaluator,
    trees: Sequence[str],
    tasks: Sequence[Task],
    trial: str,
    repeats: Sequence[str],
    look: int,
) -> PairedResult | None:
    """From the recorded pairs. A repeat counts only if it is whole."""
    objective, is_same = evaluator.objective, trees[0] == trees[1]
    if not (pairs := _finished(evaluator, trees, tasks, trial)):
        return None
    size, first_trial, whole = len(pairs), _sides(pairs), []
    require_graded([*first_trial[0], *first_trial[1]])
    for again in repeats:
        more = _finished(evaluator, trees, tasks, again)
        if len(more) == len(tasks) == size and all(old.graded and new.graded for old, new in more):
            pairs += more
            whole.append(again)
    before, after = _sides(pairs)
    groups = [task.group for task in tasks[:size]]
    # A task's trials are one group, since they are no independent evidence on unseen tasks.
    repeated = [(task.group, task.group or task.id) for task in tasks] * (1 + len(whole))
    gain, saving, verdict = objective.compare(before, after, repeated if whole else groups, look)
    if is_same:
        gain, saving, verdict = Gain(0, 0, 0), None, "inconclusive"
    return PairedResult(
        tasks=size,
        trial=evaluator.label(trial),
        baseline=objective.mean_quality(before),
        best=objective.mean_quality(after),
        gain=gain._asdict(),
        verdict=verdict,
        audit={} if is_same else evaluator.fitness.audit(*first_trial, groups, look),
        repeats=whole,
        saving=saving._asdict() if saving else None,
    )


def _finished(
    evaluator: Evaluator, trees: Sequence[str], tasks: Sequence[Task], trial: str
) -> list[tuple[Rollout, Rollout]]:
    """The pairs up to the first that is missing."""
    pairs = []
    for task in tasks:
        old, new = (evaluator.recorded(tree, "test", task, trial) for tree in trees)
        if not (old and new):
            break
        pairs.append((old, new))
    return pairs


def _sides(pairs: Sequence[tuple[Rollout, Rollout]]) -> tuple[list[Rollout], list[Rollout]]:
    return [old for old, _ in pairs], [new for _, new in pairs]


async def _run_pairs(
    evaluator: Evaluator, trees: Sequence[str], tasks: Sequence[Task], trial: str
) -> None:
    """Each pair is granted as it starts, so a short budget or a control costs only the last."""
    is_spent = False

    async def run_pair(task: Task) -> None:
        nonlocal is_spent
        try:
            if not is_spent:
                await evaluator.compare(trees, "test", [task], trial)
        except BudgetExhausted:
            is_spent = True

    withdrawals = -1
    while evaluator.outages.withdrawals > withdrawals:
        withdrawals, is_spent = evaluator.outages.withdrawals, False
        await map_limited(run_pair, tasks, evaluator.workers // 2 + 1)
        await evaluator.outages.close_doubts()
