"""Finds the must-pass tasks that a candidate breaks, and the commit that broke one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metaopt.concurrency import gather, map_limited
from metaopt.errors import BudgetExhausted
from metaopt.evaluation.evaluator import AFRESH, Evaluator
from metaopt.formatting import SHORT, count, few
from metaopt.objective import Objective
from metaopt.records import SPLITS, Split, Splits, Task

TRIAL = "must pass"
# A task is broken once the control has passed it this often, and the candidate never. Two agents
# that each pass it half the time then differ so in 3% of checks.
CONTROL_PASSES, REPEATABLE_CONTROL_PASSES, MOST_TRIES = 3, 2, 5
SUSPECTS_AT_ONCE = 4  # so that a short budget settles some, and is not spread over all
SPARE = 16  # rollouts: the repeats of one failure, and a bisection


class Required(NamedTuple):
    split: Split
    task: Task


class Findings(NamedTuple):
    broken: list[Required]
    unchecked: list[Required]  # for lack of budget, or of a grade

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
            if not await _passes(evaluator, candidate, each, trials.get(each.split, TRIAL)):
                suspects.append(each)
        except BudgetExhausted:
            found.unchecked.append(each)

    async def repeat(each: Required) -> None:
        try:
            trial = trials.get(each.split, TRIAL)
            is_broken = await _is_broken(evaluator, control, candidate, each, trial)
        except BudgetExhausted:
            is_broken = None
        if is_broken is not False:
            (found.broken if is_broken else found.unchecked).append(each)

    await map_limited(run_once, tasks, evaluator.workers)
    await map_limited(repeat, sorted(suspects, key=tasks.index), SUSPECTS_AT_ONCE)
    return Findings(*(sorted(listed, key=tasks.index) for listed in found))


async def culprit(evaluator: Evaluator, trees: Sequence[str], broken: Required) -> int:
    """The place of a tree that fails the task though the one before it passes. The last fails."""
    low, high = -1, len(trees) - 1
    while high - low > 1:
        middle = (low + high + 1) // 2
        passes = await _can_pass(evaluator, trees[middle], broken, TRIAL)
        low, high = (middle, high) if passes else (low, middle)
    return high


def describe_broken(broken: Sequence[Required]) -> str:
    """For the history, which editors read. So only train tasks are named."""
    named = [each.task.id for each in broken if each.split == "train"]
    hidden = len(broken) - len(named)
    which = [*([few(named, 8)] if named else []), *([f"{hidden} held out"] if hidden else [])]
    return f"It broke {count(len(broken), 'must-pass task')} ({', and '.join(which)})."


async def _is_broken(
    evaluator: Evaluator, control: str, candidate: str, each: Required, trial: str
) -> bool | None:
    """The control runs beside each repeat, so that a bad hour is not blamed on the candidate."""
    if not await _can_pass(evaluator, control, each, trial):
        return False
    needed = REPEATABLE_CONTROL_PASSES if evaluator.repeatable else CONTROL_PASSES
    passes, is_graded = 1, False
    for number in range(1, MOST_TRIES):
        again = f"{AFRESH}{TRIAL} {candidate[:SHORT]} {number}"
        old, new = await gather(*(_passes(evaluator, t, each, again) for t in (control, candidate)))
        if new:
            return False
        is_graded |= new is not None
        if (passes := passes + bool(old and new is not None)) >= needed:
            return True
    return False if is_graded else None


async def _can_pass(evaluator: Evaluator, tree: str, each: Required, trial: str) -> bool:
    return bool(
        await _passes(evaluator, tree, each, trial)
        or await _passes(evaluator, tree, each, f"{TRIAL} again")
    )


async def _passes(evaluator: Evaluator, tree: str, each: Required, trial: str) -> bool | None:
    (rollout,) = await evaluator.evaluate(tree, each.split, [each.task], trial)
    return rollout.passed if rollout.graded else None
