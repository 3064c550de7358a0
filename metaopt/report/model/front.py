"""Quality against cost: the candidates that no other beats on both."""

from __future__ import annotations

import math
from typing import NamedTuple

from metaopt.objective import Cost
from metaopt.report.model.lineage import nodes_of
from metaopt.report.model.record import Record

SPENT: tuple[Cost, ...] = ("dollars", "tokens")


class Point(NamedTuple):
    id: str
    val: float
    cost: float  # per val task
    summary: str
    is_baseline: bool = False
    on_front: bool = False


class Front(NamedTuple):
    unit: Cost
    points: list[Point]  # the cheapest first

    def json(self) -> dict[str, object]:
        on_front = [point for point in self.points if point.on_front]
        listed = [{"id": p.id, "val": p.val, "cost": p.cost} for p in on_front]
        return {"unit": self.unit, "candidates": listed}


def front_of(record: Record) -> Front:
    store, reference = record.store, record.reference
    sides = reference.tree, record.best.tree
    seen = (unit for unit in SPENT if any(store.mean_cost(tree, "val", unit) for tree in sides))
    unit = record.objective.minimize or next(seen, "seconds")
    own = store.mean_cost(reference.tree, "val", unit), record.val(reference)
    points = [] if own[1] is None else [Point(reference.id, own[1], own[0], "The baseline", True)]
    for node in nodes_of(record):
        candidate = record.candidate(node.id or "")
        if node.val is None or candidate == reference or record.breaks_must_pass(candidate):
            continue
        summary = node.summary or f"The baseline on [models.{record.objective.candidate_model}]"
        points.append(
            Point(candidate.id, node.val, store.mean_cost(candidate.tree, "val", unit), summary)
        )
    # Equal costs must not differ by the order in which they were added up.
    points.sort(key=lambda point: (float(f"{point.cost:.6g}"), -point.val))
    highest, marked = -math.inf, []
    for point in points:
        marked.append(point._replace(on_front=point.val > highest))
        highest = max(highest, point.val)
    return Front(unit, marked)
