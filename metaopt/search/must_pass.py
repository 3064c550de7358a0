"""Finds the must-pass tasks that a candidate breaks, and the commit that broke one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from metaopt.concurrency import gather, map_limited
from metaopt.errors import BudgetExhausted
from metaopt.evaluation.evaluator import AFRESH, Evaluator
from metaopt.formatting import SHORT, count, few
from metaopt.objective import ROUNDING, Objective
from metaopt.records import SPLITS, Rollout, Split, Splits, Task

TRIAL = "must pass"
UNSEALED: tuple[Split, ...] = ("train", "val")
# A task is broken once the control has passed it this often, and the candidate never. Two agents
# that each pass it half the time then differ so in under 4% of checks.
CONTROL_PASSES, REPEATABLE_CONTROL_PASSES, MOST_TRIES = 3, 2, 8
TRIES_TO_FAIL = 3  # after which a version counts as unable to pass a task
SCORE_DROP = 0.1  # Where scores count, a task that the control does not pass may fall this far.
SUSPECTS_AT_ONCE = 4  # so that a short budget settles some, and is not spread over all
SPARE = 24  # rollouts: the repeats of one failure, and a bisection


class Required(NamedTuple):
    split: Split
    task: Task
    bar: float = math.inf  # a score that will do in place of a pass

    def is_met(self, rollout: Rollout) -> bool:
        return rollout.passed or rollout.score >= self.bar


class Findings(NamedTuple):
    broken: list[Required]
    unchecked: list[Required]  # for lack of budget, of a grade, or of a control that passes

    def limit(self, verdict: str) -> str:
        """The verdict that is left once these are known."""
        if self.broken:
            return "worse"
        return "inconclusive" if self.unchecked and verdict == "improved" else verdict

    def json(self, tasks: int) -> dict[str, int] | None:
        counts = {"tasks": tasks, "broken": len(self.broken), "unchecked": len(self.unchecked)}
        return counts if tasks else None


def required_tasks(
    objective: Objective, splits: Splits, among: Sequence[Split] = SPLITS
) -> list[Required]:
    tasks = (Required(split, task) for split in among for task in getattr(splits, split))
    return [each for each in tasks if objective.must_hold(each.task)] if objective.must_pass else []


def rollouts_to_check(tasks: Sequence[Required]) -> int:
    """How many to keep back for one check."""
    return len(tasks) + SPARE if tasks else 0


async def check(
    evaluator: Evaluator,
    control: str,
    candidate: str,
    tasks: Sequence[Required],
    trials: Mapping[Split, str],
) -> Findings:
    """What `candidate` breaks that `control` passes. `trials` names rollouts that exist already."""
    found, suspects = Findings([], []), list[Required]()
    if not tasks:
        return found

    async def run_once(each: Required) -> None:
        try:
            if not (await _run(evaluator, candidate, each, trials.get(each.split, TRIAL))).passed:
                suspects.append(each)
        except BudgetExhausted:
            found.unchecked.append(each)

    async def repeat(each: Required) -> None:
        trial, is_broken = trials.get(each.split, TRIAL), None
        with suppress(BudgetExhausted):
            if not (held := await _held_by(evaluator, control, each, trial)):
                return
            is_broken = await _is_broken(evaluator, control, candidate, each := held, trial)
        if is_broken is not False:
            (found.broken if is_broken else found.unchecked).append(each)

    def in_order(listed: list[Required]) -> list[Required]:
        return sorted(listed, key=lambda each: (SPLITS.index(each.split), each.task.id))

    await map_limited(run_once, tasks, evaluator.workers)
    await map_limited(repeat, in_order(suspects), SUSPECTS_AT_ONCE)
    return Findings(*map(in_order, found))


async def culprit(evaluator: Evaluator, trees: Sequence[str], broken: Required) -> int:
    """The place of a tree that fails the task though the one before it passes. The last fails."""
    low, high = -1, len(trees) - 1
    while high - low > 1:
        middle = (low + high + 1) // 2
        is_met = broken.is_met((await _until_met(evaluator, trees[middle], broken, TRIAL))[-1])
        low, high = (middle, high) if is_met else (low, middle)
    return high


def describe_broken(broken: Sequence[Required]) -> str:
    """For the history, which editors read. So only train tasks are named."""
    named = [each.task.id for each in broken if each.split == "train"]
    hidden = len(broken) - len(named)
    which = [*([few(named, 8)] if named else []), *([f"{hidden} held out"] if hidden else [])]
    return f"It broke {count(len(broken), 'must-pass task')} ({', and '.join(which)})."


async def _held_by(
    evaluator: Evaluator, control: str, each: Required, trial: str
) -> Required | None:
    """The task, with the bar that the control sets. None if it has nothing there to break."""
    if _usually_passes(evaluator, control, each):
        return each
    tries = await _until_met(evaluator, control, each, trial)
    if tries[-1].passed:
        return each
    bar = min(rollout.score for rollout in tries) - SCORE_DROP - ROUNDING
    return each._replace(bar=bar) if evaluator.objective.maximize == "score" and bar > 0 else None


async def _is_broken(
    evaluator: Evaluator, control: str, candidate: str, each: Required, trial: str
) -> bool | None:
    """The control runs beside each repeat, so that a bad hour is not blamed on the candidate."""
    if each.is_met(await _run(evaluator, candidate, each, trial)):
        return False
    needed = REPEATABLE_CONTROL_PASSES if evaluator.repeatable else CONTROL_PASSES
    passes, is_graded = 1, False
    for number in range(1, MOST_TRIES):
        again = f"{AFRESH}{TRIAL} {candidate[:SHORT]} {number}"
        old, new = await gather(*(_run(evaluator, t, each, again) for t in (control, candidate)))
        if each.is_met(new):
            return False
        is_graded |= new.graded
        if (passes := passes + (new.graded and each.is_met(old))) >= needed:
            return True
    # If a control that usually passes has stopped too, nothing shows that the task still holds.
    return False if is_graded and not _usually_passes(evaluator, control, each) else None


def _usually_passes(evaluator: Evaluator, tree: str, each: Required) -> bool:
    """By its record, apart from the repeats."""
    known = evaluator.store.rollouts(tree=tree, split=each.split, task=each.task.id, graded=True)
    passes = [r.passed for r in known if not r.trial.startswith(AFRESH + TRIAL)]
    return 2 * sum(passes) > len(passes)


async def _until_met(evaluator: Evaluator, tree: str, each: Required, trial: str) -> list[Rollout]:
    tries = [await _run(evaluator, tree, each, trial)]
    while len(tries) < TRIES_TO_FAIL and not each.is_met(tries[-1]):
        tries.append(await _run(evaluator, tree, each, f"{TRIAL} {len(tries)}"))
    return tries


async def _run(evaluator: Evaluator, tree: str, each: Required, trial: str) -> Rollout:
    return (await evaluator.evaluate(tree, each.split, [each.task], trial))[0]
