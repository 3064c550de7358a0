"""Sets a filter's bound so that it drops about half of the texts."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from metaopt.cdr.operators import Filter

_COUNT_STEPS = ((50, 5), (100, 10), (1_000, 50), (10_000, 100))
_LOPSIDED = 0.3  # a drop rate this far from one half


def calibrate(operator: Filter, values: Sequence[float]) -> dict[str, float]:
    """The median, rounded as in the benchmark unless that is too coarse, as for short texts."""
    bound, median = f"{operator.calibrated}_{operator.unit}", statistics.median(values)
    ratio = operator.unit == "ratio"
    coarse = {bound: round_ratio(median) if ratio else round_count(median)}
    fine = {bound: round(median, 3) if ratio else round(median)}

    def imbalance(params: dict[str, float]) -> float:
        return abs(statistics.fmean(operator.accepts(value, params) for value in values) - 0.5)

    return fine if imbalance(coarse) > max(_LOPSIDED, imbalance(fine)) else coarse


def round_count(value: float) -> int:
    step = next((step for limit, step in _COUNT_STEPS if value <= limit), 1_000)
    return max(round(value / step) * step, 5 if value > 0 else 0)


def round_ratio(value: float) -> float:
    return round(value, 4 if value < 0.001 else 3 if value < 0.01 else 2) or 0.001
