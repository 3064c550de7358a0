"""The only look at the sealed test split: the best candidate against the baseline, in pairs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from metaopt.concurrency import first, map_limited
from metaopt.errors import BudgetExhausted
from metaopt.evaluation import Evaluator
from metaopt.evaluation.evaluator import AFRESH, require_graded
from metaopt.records import Rollout, Task
from metaopt.stats import Gain, paired_gain
from metaopt.store.state import PairedResult

TRIAL = "test"


async def compare(
    evaluator: Evaluator, baseline: str, best: str, tasks: Sequence[Task], look: int
) -> PairedResult | None:
    """Should the budget end first, the pairs that were finished in order are compared."""
    evaluator.budget.kept_back = 0
    # A later look runs the baseline again too: the provider may have changed since the last.
    trial = TRIAL if look == 1 else f"{AFRESH if evaluator.repeatable else ''}{TRIAL} {look}"
    with suppress(BudgetExhausted):
        running = _run_pairs(evaluator, (baseline, best), tasks, trial)
        await first(running, evaluator.budget.keep_time())
    evaluator.outages.require_none()
    before: list[Rollout] = []
    after: list[Rollout] = []
    for task in tasks:
        old, new = (evaluator.recorded(tree, "test", task, trial) for tree in (baseline, best))
        if not (old and new):
            break
        before.append(old)
        after.append(new)
    if not before:
        return None
    require_graded([*before, *after])
    passes = [[rollout.passed for rollout in side] for side in (before, after)]
    groups = [task.group for task in tasks[: len(before)]]
    gain = paired_gain(*passes, groups=groups, look=look) if best != baseline else Gain(0, 0, 0)
    return PairedResult(
        tasks=len(before),
        trial=evaluator.label(trial),
        baseline=sum(passes[0]) / len(before),
        best=sum(passes[1]) / len(before),
        gain=gain._asdict(),
        verdict=gain.verdict,
        audit=evaluator.fitness.audit(before, after, groups, look) if best != baseline else {},
    )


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
