"""The kinds of fault, and those that a replay of the recipe proves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import combinations, islice, permutations
from typing import NamedTuple

from metaopt.cdr.metrics import AnswerMetrics, normalize
from metaopt.cdr.replay import Replay

_MOST_OMISSIONS = 64  # sets of steps to try leaving out, smallest first
_ALL_ORDERS_UP_TO = 4  # steps


class FaultKind(StrEnum):
    THRESHOLD_ERROR = "threshold_error"
    MISSED_OPERATOR = "missed_operator"
    UNDER_APPLICATION = "under_application"
    OVER_APPLICATION = "over_application"
    WRONG_ORDER = "wrong_order"
    CONTINUED_AFTER_DROP = "continued_after_drop"
    FORMATTING_DRIFT = "formatting_drift"
    REWRITE = "rewrite"
    PARSE_ERROR = "parse_error"
    WRONG_FIELDS = "wrong_fields"  # JSON rows only


class FailureCause(NamedTuple):
    fault: FaultKind
    explanation: str
    step: int | None = None  # from 0


def replayed_causes(comparison: AnswerMetrics, replay: Replay) -> Iterator[FailureCause]:
    """The faults that give exactly this answer, likeliest first."""
    status, text = comparison.answer.status, normalize(comparison.text)

    def gives(order: Sequence[int], ruling: bool = True) -> bool:
        return replay.outcome(order, ruling) == (status, text)

    steps = replay.steps
    for index in replay.filters:
        if replay.overruled(index) == (status, text):
            yield threshold_error(replay, index)
    if (stop := replay.stop) is not None and status == "DROP":
        for last in steps[stop + 1 :]:
            if text == replay.normalized(steps[: last + 1]):
                later = replay.name(*steps[stop + 1 : last + 1])
                explanation = f"{replay.name(stop)} rejects the text, yet {later} then ran"
                yield FailureCause(FaultKind.CONTINUED_AFTER_DROP, explanation, stop)
                break
    mappers = replay.effective_mappers
    omissions = (c for size in range(1, len(mappers) + 1) for c in combinations(mappers, size))
    # For an echo of the input: an idle mapper may find work once the others are left out.
    every_mapper = tuple(index for index in replay.executed if index not in replay.filters)
    for left_out in [*islice(omissions, _MOST_OMISSIONS), mappers, every_mapper]:
        if left_out and gives([index for index in steps if index not in left_out]):
            explanation = f"the answer is the result without {replay.name(*left_out)}"
            yield FailureCause(FaultKind.MISSED_OPERATOR, explanation, left_out[0])
            break
    for order in _reorderings(steps):
        if gives(order, ruling=False):
            first = next((index for index in steps if order[index] != index), None)
            explanation = f"the answer is the result of {replay.name(*order, joiner=', then ')}"
            yield FailureCause(FaultKind.WRONG_ORDER, explanation, first)
            break


def _reorderings(steps: Sequence[int]) -> Iterator[list[int]]:
    """The orders with one step moved, nearest first, and then all orders if they are few."""
    for source, target in sorted(combinations(steps, 2), key=lambda pair: pair[1] - pair[0]):
        for moved, place in ((source, target), (target, source)):
            order = [index for index in steps if index != moved]
            order.insert(place, moved)
            yield order
    yield from map(list, permutations(steps) if len(steps) <= _ALL_ORDERS_UP_TO else [steps[::-1]])


def threshold_error(replay: Replay, index: int) -> FailureCause:
    verdict = "DROP" if index == replay.stop else "KEEP"
    explanation = f"{replay.name(index)} {replay.measurement(index)}, so the text is a {verdict}"
    return FailureCause(FaultKind.THRESHOLD_ERROR, explanation, index)
