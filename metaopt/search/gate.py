"""The gate: a mutant joins only on a strictly higher pass rate over the whole val split."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from contextlib import suppress

from metaopt.concurrency import gather
from metaopt.errors import BudgetExhausted, InputError
from metaopt.evaluation.evaluator import AFRESH, require_graded
from metaopt.records import Attempt, Outcome, Rollout, Task
from metaopt.search.state import Search
from metaopt.text import clip

log = logging.getLogger("metaopt")

PROBES = 8  # crashes, spread over val, that show the baseline is broken, and not merely weak
REPEATS = 4  # tasks run twice, to check an agent that is declared repeatable
UNGRADED_GATES = 5


def judge(before: Sequence[Rollout], after: Sequence[Rollout]) -> Outcome:
    if not all(rollout.graded for rollout in (*before, *after)):
        return Outcome.INCOMPLETE
    gain = sum(new.passed - old.passed for old, new in zip(before, after, strict=True))
    return Outcome.ACCEPTED if gain > 0 else Outcome.REJECTED


async def gate(search: Search, attempt: Attempt) -> Attempt:
    assert attempt.mutant
    evaluator, val = search.evaluator, search.splits.val
    parent, mutant = attempt.parent.tree, attempt.mutant.tree
    # The score that got the parent accepted was lucky on average, so it is run afresh.
    trusted, trial = evaluator.repeatable, f"gate {attempt.id}"
    before, after = await evaluator.compare((parent, mutant), "val", val, trial)
    outcome = judge(before, after)
    if trusted and outcome is not Outcome.INCOMPLETE:
        changes = [new.passed - old.passed for old, new in zip(before, after, strict=True)]
        wins, losses = ([t for t, c in zip(val, changes, strict=True) if c == n] for n in (1, -1))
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
    reason = _scores(before, after) + await _crash_report(search, mutant, after)
    with search.store.atomic():
        search.population.note_gate(attempt.parent, before)
        if outcome is Outcome.ACCEPTED:
            search.population.add(attempt.mutant, attempt.id, beat=attempt.parent)
        rates = {"val": _rate(after), "parent_val": _rate(before)}
        attempt = search.record(attempt, outcome=outcome, reason=reason, **rates)
    await _confirm_perfect(search)
    return attempt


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
        require_graded(await evaluator.evaluate(baseline.tree, "val", val, "baseline"))

    await gather(score(), still_repeatable(search, baseline.tree, val[: 2 * REPEATS]))
    search.population.add(baseline, None)
    await _confirm_perfect(search)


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
    search: Search, tree: str, tasks: Sequence[Task], trial: str = "repeat"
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
        if any((a.answers, a.passed) != (b.answers, b.passed) for a, b in pairs if b.graded):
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
    if best.val == 1 and not search.population.perfect:
        with suppress(BudgetExhausted):
            val = search.splits.val
            await search.evaluator.evaluate(best.candidate.tree, "val", val, "confirm")
            search.population.rescore(best.candidate)


def _rate(rollouts: Sequence[Rollout]) -> float:
    return sum(rollout.passed for rollout in rollouts) / len(rollouts)


def _scores(before: Sequence[Rollout], after: Sequence[Rollout]) -> str:
    if ungraded := sum(not rollout.graded for rollout in (*before, *after)):
        return f"The grader broke on {ungraded} val answers, so it could not be judged."
    return f"Val pass rate {_rate(after):.1%}, against {_rate(before):.1%} for its parent."


async def _crash_report(search: Search, tree: str, val: Sequence[Rollout]) -> str:
    """A val error may quote its task, so the history gets the same crash from a train task."""
    crashes = sum(rollout.crashed for rollout in val)
    report = f" It gave no answer on {crashes} of {len(val)} val tasks." if crashes else ""
    if 2 * crashes > len(val) and search.budget.left()["rollouts"] >= 1:
        (sample,) = await search.evaluate(tree, search.splits.train[:1], "crash")
        if sample.crashed:
            report += f" On a train task: {sample.feedback} {sample.log.strip()[-300:]}"
    return report
