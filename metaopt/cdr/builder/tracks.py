"""The five core tracks. Each yields families, and a family yields its units when asked."""

from __future__ import annotations

import random
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

from metaopt.cdr.builder.mining import Recipe, Sample
from metaopt.cdr.builder.plan import Plan
from metaopt.cdr.builder.thresholds import calibrate
from metaopt.cdr.executor import Executor, Status, Step
from metaopt.cdr.metrics import normalize
from metaopt.cdr.operators import Filter
from metaopt.cdr.operators.patterns import TooCostly

_CALIBRATION_SAMPLES = 128
_FILTERS_A_RECIPE = 3
_CLOSING_TAG = re.compile("</clean_text>", re.IGNORECASE)

T = TypeVar("T")
Orders = dict[str, list[Step]]  # by slot


class RecipeRun(NamedTuple):
    name: str  # empty outside an order group
    steps: list[Step]
    status: Status
    text: str


class Unit(NamedTuple):
    """One row, or all the rows of an order group."""

    sample: Sample
    slots: list[RecipeRun]
    recipe: Recipe | None = None
    family_id: str = ""


Family = Iterable[Unit]


def in_turn(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    """One item of each source, again and again."""
    return (item for item in chain.from_iterable(zip_longest(*sources)) if item is not None)


def atomic_m(samples: Sequence[Sample]) -> Iterator[Family]:
    for name in sorted({name for sample in samples for name in sample.active}):
        active = [sample for sample in samples if name in sample.active]
        yield filter(_changes_text, _units(active, {"": [(name, {})]}))


def atomic_f(samples: Sequence[Sample], plan: Plan) -> Iterator[Family]:
    for operator in plan.filters():
        values = [operator.function(s.document.text) for s in samples[:_CALIBRATION_SAMPLES]]
        orders: Orders = {"": [(operator.name, calibrate(operator, values))]}
        kept, dropped = (_with_status(_units(samples, orders), s) for s in ("KEEP", "DROP"))
        yield chain.from_iterable(zip(kept, dropped, strict=False))  # so that guessing gets half


def agnostic_m(recipes: Sequence[Recipe]) -> Iterator[Family]:
    for recipe in recipes:
        yield filter(_changes_text, _units(recipe.samples, {"": _steps(recipe)}, recipe))


def order_m(recipes: Sequence[Recipe]) -> Iterator[Family]:
    return chain.from_iterable(map(_swap_families, recipes))


def _swap_families(recipe: Recipe) -> list[Family]:
    steps, swaps = _steps(recipe), {}
    for i in range(len(steps) - 1):
        slot, swapped = f"swap_{i}_{i + 1}", [*steps[:i], steps[i + 1], steps[i], *steps[i + 2 :]]
        swaps[slot] = {"canonical": steps, slot: swapped}

    @cache
    def swaps_that_matter(sample: Sample) -> set[str]:
        """Try all swaps at once, since they share most steps, and most change no sample."""
        executor = Executor()
        return {slot for slot in swaps if _differ(_slots(sample, swaps[slot], executor))}

    def family(slot: str) -> Family:
        return _units(
            recipe.samples, swaps[slot], recipe, slot, lambda s: slot in swaps_that_matter(s)
        )

    return list(map(family, swaps))


def order_f(recipes: Sequence[Recipe], plan: Plan) -> Iterator[Family]:
    for recipe in recipes:
        if len(recipe.samples) < plan.min_support:
            continue
        steps = _steps(recipe)
        states = list(_states(recipe.samples[:_CALIBRATION_SAMPLES], steps))
        placements = [_placement(operator, states) for operator in plan.filters() if states]
        useful = [p for p in placements if p.order_groups >= plan.min_support]
        for best in sorted(useful, key=lambda p: -p.order_groups)[:_FILTERS_A_RECIPE]:
            places = {"front": 0, "middle": best.middle, "end": len(steps)}
            orders = {slot: [*steps[:at], best.step, *steps[at:]] for slot, at in places.items()}
            units = _units(recipe.samples, orders, recipe, best.step[0])
            yield (unit for unit in units if len({slot.status for slot in unit.slots}) > 1)


def _states(samples: Sequence[Sample], steps: list[Step]) -> Iterator[list[str]]:
    """Each usable sample's text, at the start and after every step."""
    for sample in samples:
        text, executor = sample.document.text, Executor()
        if _slots(sample, {"": steps}, executor):
            yield [text, *(step.text for step in executor.run(text, steps).trace)]


class _Placement(NamedTuple):
    step: Step
    middle: int  # how many mappers come before the filter in the middle slot
    order_groups: int  # texts that it keeps in one slot and drops in another


def _placement(operator: Filter, states: list[list[str]]) -> _Placement:
    measure = cache(operator.function)
    values = [list(map(measure, texts)) for texts in states]
    means = [statistics.fmean(column) for column in zip(*values, strict=True)]
    interior = range(1, len(means) - 1)
    middle = max(
        interior, key=lambda i: abs(means[i] - means[i - 1]) / max(abs(means[i - 1]), 1e-9)
    )
    slots = (0, middle, -1)
    params = calibrate(operator, [row[slot] for row in values for slot in slots])

    groups = sum(len({operator.accepts(row[at], params) for at in slots}) > 1 for row in values)
    return _Placement((operator.name, params), middle, groups)


def _steps(recipe: Recipe) -> list[Step]:
    return [(name, {}) for name in recipe.mappers]


def _units(
    samples: Sequence[Sample],
    orders: Orders,
    recipe: Recipe | None = None,
    family: str = "",
    wanted: Callable[[Sample], bool] | None = None,
) -> Iterator[Unit]:
    # An order of its own for each family, or a small task set would hold the same few documents.
    for sample in filter(wanted, random.Random(repr(orders)).sample(samples, len(samples))):
        if slots := _slots(sample, orders, Executor()):
            yield Unit(sample, slots, recipe, f"{recipe.id}-{family}" if recipe and family else "")


def _slots(sample: Sample, orders: Orders, executor: Executor) -> list[RecipeRun]:
    """Run each order on the sample. The list is empty if the sample can make no task."""
    try:
        results = {name: executor.run(sample.document.text, orders[name]) for name in orders}
    except TooCostly:
        return []
    # An answer ends at the first closing tag, so it could never hold one.
    if any(map(_CLOSING_TAG.search, {result.text for result in results.values()})):
        return []
    return [RecipeRun(name, orders[name], run.status, run.text) for name, run in results.items()]


def _with_status(units: Iterable[Unit], status: str) -> Iterator[Unit]:
    return (unit for unit in units if unit.slots[0].status == status)


def _changes_text(unit: Unit) -> bool:
    """Tell whether the scorer sees a change, so that echoing the input never passes."""
    return normalize(unit.slots[0].text) != normalize(unit.sample.document.text)


def _differ(slots: Sequence[RecipeRun]) -> bool:
    outcomes = {(slot.status, slot.text) for slot in slots}  # most are equal before normalising
    return len(outcomes) > 1 and len({(status, normalize(text)) for status, text in outcomes}) > 1
