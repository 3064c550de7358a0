"""The five core tracks. Each yields families, and a family yields its units when asked."""

from __future__ import annotations

import random
import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

from metaopt.cdr.builder.mining import Recipe, Sample
from metaopt.cdr.builder.plan import Plan
from metaopt.cdr.builder.thresholds import calibrate
from metaopt.cdr.executor import Result, Step
from metaopt.cdr.metrics import normalize
from metaopt.cdr.operators import Filter
from metaopt.cdr.operators.patterns import TooCostly

_CALIBRATION_SAMPLES = 128
_FILTERS_A_RECIPE = 3

T = TypeVar("T")


class Slot(NamedTuple):
    name: str  # empty outside an order group
    steps: list[Step]
    result: Result


class Unit(NamedTuple):
    """One row, or all the rows of an order group."""

    sample: Sample
    slots: list[Slot]
    recipe: Recipe | None = None
    family_id: str = ""


Family = Iterable[Unit]


def in_turn(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    """One item of each source, again and again."""
    return (item for item in chain.from_iterable(zip_longest(*sources)) if item is not None)


def atomic_m(samples: Sequence[Sample], plan: Plan) -> Iterator[Family]:
    for name in sorted({name for sample in samples for name in sample.active}):
        active = [sample for sample in samples if name in sample.active]
        yield filter(_changes_text, _units(active, {"": [(name, {})]}))


def atomic_f(samples: Sequence[Sample], plan: Plan) -> Iterator[Family]:
    for operator in plan.filters():
        sampled = samples[:_CALIBRATION_SAMPLES]
        values = [sample.executor.measure(operator, sample.document.text, {}) for sample in sampled]
        orders: dict[str, list[Step]] = {"": [(operator.name, calibrate(operator, values))]}
        kept, dropped = (_with_status(_units(samples, orders), s) for s in ("KEEP", "DROP"))
        yield chain.from_iterable(zip(kept, dropped, strict=False))  # so that guessing gets half


def agnostic_m(recipes: Sequence[Recipe], plan: Plan) -> Iterator[Family]:
    for recipe in recipes:
        yield filter(_changes_text, _units(recipe.samples, {"": _steps(recipe)}, recipe))


def order_m(recipes: Sequence[Recipe], plan: Plan) -> Iterator[Family]:
    for recipe in recipes:
        steps = _steps(recipe)
        for i in range(len(steps) - 1):
            slot = f"swap_{i}_{i + 1}"
            orders = {
                "canonical": steps,
                slot: [*steps[:i], steps[i + 1], steps[i], *steps[i + 2 :]],
            }
            yield filter(_order_matters, _units(recipe.samples, orders, recipe, slot))


def order_f(recipes: Sequence[Recipe], plan: Plan) -> Iterator[Family]:
    for recipe in recipes:
        if len(recipe.samples) < plan.min_support:
            continue
        steps = _steps(recipe)
        runs = list(_units(recipe.samples[:_CALIBRATION_SAMPLES], {"": steps}))
        placements = [_placement(operator, runs) for operator in plan.filters() if runs]
        useful = [p for p in placements if p.order_groups >= plan.min_support]
        for best in sorted(useful, key=lambda p: -p.order_groups)[:_FILTERS_A_RECIPE]:
            places = {"front": 0, "middle": best.middle, "end": len(steps)}
            orders = {slot: [*steps[:at], best.step, *steps[at:]] for slot, at in places.items()}
            yield filter(_order_matters, _units(recipe.samples, orders, recipe, best.step[0]))


class _Placement(NamedTuple):
    step: Step
    middle: int  # how many mappers come before the filter in the middle slot
    order_groups: int


def _placement(operator: Filter, runs: list[Unit]) -> _Placement:
    """`runs` are of the recipe without a filter."""
    states = [
        [run.sample.document.text, *(step.text for step in run.slots[0].result.trace)]
        for run in runs
    ]
    values = [
        [run.sample.executor.measure(operator, text, {}) for text in texts]
        for run, texts in zip(runs, states, strict=True)
    ]
    means = [statistics.fmean(column) for column in zip(*values, strict=True)]
    interior = range(1, len(means) - 1)
    middle = max(
        interior, key=lambda i: abs(means[i] - means[i - 1]) / max(abs(means[i - 1]), 1e-9)
    )
    slots = (0, middle, -1)
    params = calibrate(operator, [row[slot] for row in values for slot in slots])

    def outcomes(texts: list[str], row: list[float]) -> set[str | None]:
        return {None if operator.accepts(row[at], params) else normalize(texts[at]) for at in slots}

    groups = sum(len(outcomes(texts, row)) > 1 for texts, row in zip(states, values, strict=True))
    return _Placement((operator.name, params), middle, groups)


def _steps(recipe: Recipe) -> list[Step]:
    return [(name, {}) for name in recipe.mappers]


def _units(
    samples: Sequence[Sample],
    orders: dict[str, list[Step]],
    recipe: Recipe | None = None,
    family: str = "",
) -> Iterator[Unit]:
    # An order of its own for each family, or a small task set would hold the same few documents.
    for sample in random.Random(repr(orders)).sample(samples, len(samples)):
        text = sample.document.text
        try:
            slots = [
                Slot(name, steps, sample.executor.run(text, steps))
                for name, steps in orders.items()
            ]
        except TooCostly:
            continue
        # An answer ends at the first closing tag, so it could never hold one.
        if not any("</clean_text>" in slot.result.text.lower() for slot in slots):
            yield Unit(sample, slots, recipe, f"{recipe.id}-{family}" if recipe and family else "")


def _with_status(units: Iterable[Unit], status: str) -> Iterator[Unit]:
    return (unit for unit in units if unit.slots[0].result.status == status)


def _changes_text(unit: Unit) -> bool:
    """By the scorer's standard, so that echoing the input never passes."""
    return normalize(unit.slots[0].result.text) != normalize(unit.sample.document.text)


def _order_matters(unit: Unit) -> bool:
    return len({(slot.result.status, normalize(slot.result.text)) for slot in unit.slots}) > 1
