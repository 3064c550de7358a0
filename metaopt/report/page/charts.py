"""Where marks go on the page's charts. Widths are percentages, so text never scales."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from metaopt.formatting import money
from metaopt.report.model.lineage import Node, ancestors
from metaopt.report.model.record import Record

MOST_LANES = 12


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)


class Dot(NamedTuple):
    spend: float
    node: Node
    on_trunk: bool


class ProgressChart(NamedTuple):
    x: Axis
    y: Axis
    unit: str
    label: Callable[[float], str]
    dots: list[Dot]
    stairs: list[tuple[float, float]]  # corners of the best val so far


class Place(NamedTuple):
    node: Node
    depth: int
    lane: int  # 0 holds the line from the baseline to the best


def axis(low: float, high: float, steps: int = 4) -> Axis:
    """Round ticks that take in both ends."""
    span = high - low or 1
    power = 10.0 ** math.floor(math.log10(span / steps))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= steps + 1)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return Axis(first * step, last * step, [n * step for n in range(first, last + 1)])


def gain_axis(gain: Mapping[str, float]) -> Axis:
    return axis(min(gain["low"], -0.02), max(gain["high"], 0.02))


def progress(record: Record, nodes: list[Node]) -> ProgressChart | None:
    """The chart of val against dollars, or against rollouts where the models are free."""
    if not record.members:
        return None
    spent, trunk = record.store.spent(), set(ancestors(nodes, record.best.id))
    unit = "dollars" if spent.dollars else "rollouts"
    end = getattr(spent, unit) - (record.store.state.spent_afterwards or {}).get(unit, 0)
    dots = [
        Dot(getattr(record.members[node.id].spent, unit), node, node.id in trunk)
        for node in nodes
        if node.id in record.members
    ]
    rates = [dot.node.val or 0.0 for dot in dots]
    stairs = [(dots[0].spend, rates[0])]
    for dot, rate in zip(dots, rates, strict=True):
        if rate > stairs[-1][1]:
            stairs += [(dot.spend, stairs[-1][1]), (dot.spend, rate)]
    end = max(end, dots[-1].spend)
    stairs.append((end, stairs[-1][1]))
    if tested := record.comparison(record.best):
        rates += [tested.baseline, tested.best]
    y = axis(max(min(rates) - 0.04, 0), min(max(rates) + 0.04, 1))
    label = money if unit == "dollars" else "{:,.0f}".format
    x = Axis(0, end or 1, [tick for tick in axis(0, end).ticks if tick <= end])
    return ProgressChart(x, y, unit, label, dots, stairs)


def lanes(nodes: list[Node], best: str) -> dict[str, Place]:
    """The line to the best, and then the lines to the highest other leaves."""
    by_id = {node.id: node for node in nodes if node.id}
    parents = {node.parent for node in nodes}
    leaves = sorted((n for n in nodes if n.id not in parents), key=lambda n: -(n.val or 0))
    lines = [ancestors(nodes, tip)[::-1] for tip in (best, *(n.id for n in leaves[:MOST_LANES]))]
    trunk = set(lines[0])
    # Later forks go nearer to the trunk, so that no branch crosses another.
    lines[1:] = sorted(lines[1:], key=lambda line: (-sum(c in trunk for c in line), line))
    places: dict[str, Place] = {}
    for line in lines:
        lane = max((place.lane + 1 for place in places.values()), default=0)
        for depth, commit in enumerate(line):
            places.setdefault(commit, Place(by_id[commit], depth, lane))
    return places
