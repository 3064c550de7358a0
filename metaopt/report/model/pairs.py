"""What pairs of rollouts show beside the gain: tasks won and lost, and what each side cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from metaopt.objective import COST_FIELDS, ROUNDING, Objective, costs_beside
from metaopt.records import Rollout
from metaopt.store import Store
from metaopt.store.state import PairedResult

Pairs = tuple[list[Rollout], list[Rollout]]  # the baseline's, and the candidate's
PER_TASK = {"calls": "calls", **COST_FIELDS}  # with the field of a Rollout that holds each


def objective_json(objective: Objective) -> dict[str, Any]:
    return asdict(objective) | {"measure": objective.measure}


def pair_figures(
    objective: Objective, before: Sequence[Rollout], after: Sequence[Rollout]
) -> dict[str, Any]:
    """A task that was run several times is won or lost by its mean."""
    changes: dict[str, float] = defaultdict(float)
    for rollout, change in zip(after, objective.changes(before, after), strict=True):
        changes[rollout.task] += change
    costs = {
        name: {unit: fmean(costs_beside(before, side, field)) for unit, field in PER_TASK.items()}
        for name, side in (("baseline", before), ("best", after))
        if side
    }
    return {
        "objective": objective_json(objective),
        "wins": sum(change > ROUNDING for change in changes.values()),
        "losses": sum(change < -ROUNDING for change in changes.values()),
        "trials": len(after) // len(changes) if changes else 0,
        "test_per_task": costs or None,
    }


def tested_pairs(store: Store, tree: str, result: PairedResult) -> Pairs:
    """The rollouts behind a result."""
    old, new = (
        {(r.task, r.trial): r for r in store.rollouts(tree=side, split="test")}
        for side in (store.state.reference, tree)
    )
    trials = result.trial, *result.repeats
    draws = [draw for draw in sorted(new) if draw in old and draw[1] in trials]
    draws = draws[: result.tasks * len(trials)]  # A budget that ended may have left a few more.
    return [old[draw] for draw in draws], [new[draw] for draw in draws]
