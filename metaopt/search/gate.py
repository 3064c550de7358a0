"""The gate: a mutant joins only if the objective prefers it over the whole val split."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from metaopt.concurrency import gather
from metaopt.errors import BudgetExhausted, InputError
from metaopt.evaluation.evaluator import AFRESH, require_graded
from metaopt.objective import needs_scores
from metaopt.records import Attempt, Outcome, ReasonCode, Rollout, Task
from metaopt.search import must_pass
from metaopt.search.state import Search
from metaopt.text import clip

log = logging.getLogger("metaopt")

PROBES = 8  # crashes, spread over val, that show the baseline is broken, and not merely weak
REPEATS = 4  # tasks run twice, to check an agent that is declared repeatable
REPEAT = "repeat"  # the trial of those second runs
UNGRADED_GATES = 5
CHOSE_SCORES = (
    "Maximizing the mean score, since the baseline has partial scores and no pass, and neither the"
    ' grader nor a threshold says what passes. To count passes, set `maximize = "pass_rate"`'
    " under [objective]."
)


def judge(search: Search, before: Sequence[Rollout], after: Sequence[Rollout]) -> Outcome:
    if not all(rollout.graded for rollout in (*before, *after)):
        return Outcome.INCOMPLETE
    saving = search.objective.clear_saving(before, after, search.evaluator.repeatable)
    is_better = search.objective.prefers(before, after, saving, search.population.floor)
    return Outcome.ACCEPTED if is_better else Outcome.REJECTED


async def gate(search: Search, attempt: Attempt) -> Attempt:
    assert attempt.mutant
    evaluator, val = search.evaluator, search.splits.val
    parent, mutant = attempt.parent.tree, attempt.mutant.tree
    # The score that got the parent accepted was lucky on average, so it is run afresh.
    trusted, trial = evaluator.repeatable, f"gate {attempt.id}"
    early = partial(_repeat_first_wins, search, parent, mutant) if trusted else None
    before, after = await evaluator.compare((parent, mutant), "val", val, trial, early)
    outcome = judge(search, before, after)
    if trusted and outcome is not Outcome.INCOMPLETE:
        wins, losses = _wins_and_losses(search, parent, mutant)
        if outcome is Outcome.ACCEPTED:
            trusted = await still_repeatable(search, mutant, wins[:REPEATS])
        elif wins:  # The parent's passes are old, and may be from before a provider got worse.
            trusted = await still_repeatable(search, parent, losses[: REPEATS // 2], trial)
        # With no budget for a rerun the verdict stands.
        if not (trusted or search.budget.short_of(2 * len(val))):
            return await gate(search, attempt)
    search.ungraded_gates = search.ungraded_gates + 1 if outcome is Outcome.INCOMPLETE else 0
    if search.ungraded_gates >= UNGRADED_GATES:
        require_graded([*before, *after])
    reason = _scores(search, before, after) + await _crash_report(search, mutant, after)
    code = None
    if outcome is Outcome.ACCEPTED and search.required:
        outcome, code, objection = await _check_must_pass(search, parent, mutant, trial)
        reason += objection
    with search.store.atomic():
        search.population.note_gate(attempt.parent, before)
        if outcome is Outcome.ACCEPTED:
            search.population.add(attempt.mutant, attempt.id, beat=attempt.parent)
        old, new = map(search.objective.mean_quality, (before, after))
        attempt = replace(attempt, val=new, parent_val=old)
        attempt = search.record(attempt, outcome=outcome, reason=reason, reason_code=code)
    await _confirm_perfect(search)
    return attempt


def _wins_and_losses(search: Search, parent: str, mutant: str) -> tuple[list[Task], list[Task]]:
    """A repeatable mutant's, on the val tasks so far. Wins that were repeated come first."""
    recorded = search.evaluator.recorded
    wins: list[Task] = []
    losses: list[Task] = []
    for task in search.splits.val:
        before, after = (recorded(tree, "val", task, "") for tree in (parent, mutant))
        if before and after and before.graded and after.graded:
            (change,) = search.objective.changes([before], [after])
            if change:
                (wins if change > 0 else losses).append(task)
    return sorted(wins, key=lambda task: not recorded(mutant, "val", task, AFRESH + REPEAT)), losses


async def _repeat_first_wins(search: Search, parent: str, mutant: str) -> None:
    """A mutant that leads is checked beside the slowest rollouts, so that no slot waits twice."""
    wins, losses = _wins_and_losses(search, parent, mutant)
    if len(wins) > len(losses):
        await still_repeatable(search, mutant, wins[:REPEATS])


async def _check_must_pass(
    search: Search, parent: str, mutant: str, trial: str
) -> tuple[Outcome, ReasonCode | None, str]:
    """The outcome of a mutant that won on val, with what to add to its reason."""
    found = await must_pass.check(search.evaluator, parent, mutant, search.required, {"val": trial})
    if found.broken:
        why = must_pass.describe_broken(found.broken)
        return Outcome.REJECTED, ReasonCode.BROKE_MUST_PASS, f" {why}"
    if not found.unchecked:
        return Outcome.ACCEPTED, None, ""
    if limit := search.budget.short_of(2):
        raise BudgetExhausted(limit)
    return Outcome.INCOMPLETE, None, " A must-pass task could not be checked."


async def probe_baseline(search: Search) -> None:
    """One rollout at a time, so that a broken agent costs next to nothing."""
    evaluator, val, baseline = search.evaluator, search.splits.val, search.population.baseline
    for task in val[:: math.ceil(len(val) / PROBES)]:
        (probe,) = await evaluator.evaluate(baseline.tree, "val", [task], "baseline")
        require_graded([probe])
        if not probe.crashed:
            break
    else:
        search.store.forget_crashed_rollouts()  # the fix may be outside the repo
        raise broken_baseline(probe, search.store.state.source.left_out)


async def admit_baseline(search: Search) -> None:
    evaluator, val, baseline = search.evaluator, search.splits.val, search.population.baseline
    if search.population.members:
        return

    async def score() -> None:
        trees = search.objective.reference(baseline.tree), baseline.tree
        reference, own = await evaluator.compare(trees, "val", val, "baseline")
        require_graded([*reference, *own])
        _settle_objective(search, reference)

    await gather(score(), still_repeatable(search, baseline.tree, val[: 2 * REPEATS]))
    search.population.add(baseline, None)
    await _confirm_perfect(search)


def _settle_objective(search: Search, baseline: Sequence[Rollout]) -> None:
    objective = search.objective
    if not search.context.config.objective.maximize and needs_scores(baseline):
        objective = replace(objective, maximize="score", is_automatic=True)
        search.evaluator.objective = search.store.state.objective = objective
        log.info("%s", CHOSE_SCORES)
    if objective.minimize and not any(map(objective.cost, baseline)):
        raise InputError(nothing_to_minimize(objective.minimize))
    if objective.minimize and (quality := objective.mean_quality(baseline)) <= objective.tolerance:
        for rollout in baseline:  # The cause may be a bad hour, so the next start measures anew.
            search.store.withdraw_rollout(rollout)
        raise InputError(
            f"objective.minimize: the baseline's {objective.measure} on val is {quality:.1%}, which"
            " is within the tolerance of nothing at all, so an agent that does no work would win."
            " Raise its quality first, in a run without `minimize`."
        )


def nothing_to_minimize(unit: str) -> str:
    price = ' Give a free model a `price`, or minimize "tokens".' if unit == "dollars" else ""
    return (
        f"objective.minimize: the baseline uses no {unit} that metaopt can see. Its model calls"
        f" must go through the gateway, or a callable agent must return `metaopt.Answer`.{price}"
    )


def broken_baseline(crash: Rollout, left_out: Sequence[Sequence[str]]) -> InputError:
    missing = [
        f"\n{path} is left out of checkouts, since {why}."
        for path, why in left_out
        if path.rpartition("/")[2].partition(".")[0] in crash.log and not path.startswith(".")
    ]
    return InputError(
        f"The agent fails on every task tried, before any edit. Fix it, or [agent] in the config."
        f"\n{crash.feedback}\n{clip(crash.log.strip(), 2000)}{''.join(missing)}"
    )


async def still_repeatable(
    search: Search, tree: str, tasks: Sequence[Task], trial: str = REPEAT
) -> bool:
    """Runs a few val tasks again, past every cache. One different answer ends the trust."""
    evaluator = search.evaluator
    if evaluator.repeatable:
        first = await evaluator.evaluate(tree, "val", tasks, "")
        try:
            again = await evaluator.evaluate(tree, "val", tasks, AFRESH + trial)
        except BudgetExhausted:
            return True
        pairs = zip(first, again, strict=True)
        quality = search.objective.quality
        if any((a.answers, quality(a)) != (b.answers, quality(b)) for a, b in pairs if b.graded):
            log.warning(
                "The agent is declared repeatable, but gave two results for one task."
                " From here on it is treated as not repeatable."
            )
            evaluator.repeatable = False
            search.store.state.not_repeatable = True
    return evaluator.repeatable


async def _confirm_perfect(search: Search) -> None:
    """One clean sweep by a noisy agent may be luck. A second costs less than edits would."""
    best = search.population.best
    if best.val == 1 and not (search.population.perfect or search.objective.minimize):
        with suppress(BudgetExhausted):
            val = search.splits.val
            await search.evaluator.evaluate(best.candidate.tree, "val", val, "confirm")
            search.population.rescore(best.candidate)


def _scores(search: Search, before: Sequence[Rollout], after: Sequence[Rollout]) -> str:
    if ungraded := sum(not rollout.graded for rollout in (*before, *after)):
        return f"The grader broke on {ungraded} val answers, so it could not be judged."
    objective = search.objective
    old, new = map(objective.mean_quality, (before, after))
    said = f"Val {objective.measure} {new:.1%}, against {old:.1%} for its parent."
    if not objective.minimize:
        return said
    saving = objective.clear_saving(before, after, search.evaluator.repeatable)
    cost = (
        f"takes {objective.describe_saving(saving)}" if saving else "costs the same as its parent"
    )
    said += f" It {cost}."
    floor = search.population.floor
    return f"{said} To stay within the tolerance, it needs {floor:.1%}." if new < floor else said


async def _crash_report(search: Search, tree: str, val: Sequence[Rollout]) -> str:
    """A val error may quote its task, so the history gets the same crash from a train task."""
    crashes = sum(rollout.crashed for rollout in val)
    report = f" It gave no answer on {crashes} of {len(val)} val tasks." if crashes else ""
    if 2 * crashes > len(val) and search.budget.left()["rollouts"] >= 1:
        (sample,) = await search.evaluate(tree, search.splits.train[:1], "crash")
        if sample.crashed:
            report += f" On a train task: {sample.feedback} {sample.log.strip()[-300:]}"
    return report
