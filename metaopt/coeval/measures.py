"""Pure statistics on arrays of scores. Judges lie along the last axis, and NaN is missing."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]

RESAMPLES = 1000
DRAWS_AT_ONCE = 500_000
FLAT = 1e-12  # a variance below this is rounding


def ratio(above: Any, below: Any) -> Floats:
    """The quotient, which is NaN where `below` is not positive."""
    out = np.full(np.broadcast(above, below).shape, np.nan)
    np.divide(above, below, out=out, where=np.asarray(below) > 0)
    return out


def number(value: Any) -> float | None:
    """The value as JSON, which has no NaN."""
    return float(value) if np.isfinite(value) else None


def mean(scores: Floats, weights: Any = 1.0) -> Floats:
    """The mean along the last axis, of the scores that are there."""
    present = ~np.isnan(scores)
    return ratio((np.where(present, scores, 0) * weights).sum(-1), (present * weights).sum(-1))


def sums_by(codes: Codes, values: Floats, size: int) -> Floats:
    """The sum of each column of `values` for each code."""
    return np.column_stack([np.bincount(codes, column, size) for column in values.T]).astype(float)


def means_by(codes: Codes, values: Floats, size: int) -> Floats:
    present = ~np.isnan(values)
    return ratio(sums_by(codes, np.where(present, values, 0), size), sums_by(codes, present, size))


def icc(scores: Floats) -> float | None:
    """ICC(3,k) of a complete table: (MSR - MSE) / MSR, in the form of Cronbach's alpha."""
    targets, judges = scores.shape
    if targets < 2 or judges < 2 or (total := scores.sum(1).var()) < FLAT:
        return None
    return float(judges / (judges - 1) * (1 - scores.var(0).sum() / total))


def moments(x: Floats, y: Floats) -> Floats:
    """Six columns whose sums give a correlation. A pair with a NaN adds nothing."""
    both = ~(np.isnan(x) | np.isnan(y))
    x, y = (np.where(both, v - (v[both].mean() if both.any() else 0), 0) for v in (x, y))
    return np.column_stack([both, x, y, x * x, y * y, x * y])


def correlation(sums: Floats) -> Floats:
    count, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    spreads = count * xx - x * x, count * yy - y * y
    varied = np.minimum(*spreads) > FLAT * count**2
    return np.clip(ratio(count * xy - x * y, np.sqrt(np.abs(np.prod(spreads, 0))) * varied), -1, 1)


def ranks(values: Floats) -> Floats:
    """Ties share their mean rank, also when rounding has set them apart."""
    _, places, counts = np.unique(values.round(12), return_inverse=True, return_counts=True)
    shared: Floats = counts.cumsum() - (counts - 1) / 2
    return shared[places]


def spearman(x: Floats, y: Floats) -> float | None:
    both = ~(np.isnan(x) | np.isnan(y))
    return number(correlation(moments(ranks(x[both]), ranks(y[both])).sum(0)))


def reliability_weights(scores: Floats) -> Floats:
    """Each judge's mean Spearman correlation with the others, floored at 0 and scaled to sum to 1.

    Where no judge agrees with any other, the weights are equal.
    """
    judges = scores.shape[1]
    agreement = np.full((judges, judges), np.nan)
    for one in range(judges):
        for other in range(one):
            found = spearman(scores[:, one], scores[:, other])
            agreement[one, other] = agreement[other, one] = np.nan if found is None else found
    weights = np.maximum(np.nan_to_num(mean(agreement)), 0)
    return weights / weights.sum() if weights.sum() > FLAT else np.full(judges, 1 / judges)


def leniency(scores: Floats) -> tuple[Floats, bool]:
    """How much higher than the average judge each one scores the same answers, by least squares.

    The flag says whether shared answers link all judges, without which they cannot be compared.
    """
    present = ~np.isnan(scores)
    shares = np.nan_to_num(ratio(present, present.sum(1, keepdims=True)))
    links = np.diag(present.sum(0)) - np.einsum("ij,ik->jk", present, shares)
    excess = np.nansum(scores - mean(scores)[:, None], axis=0)
    offsets, _, rank, _ = np.linalg.lstsq(links, excess, rcond=1e-10)
    return offsets.astype(float), bool(rank >= present.any(0).sum() - 1)


def resampled_sums(clusters: Codes, values: Floats) -> Floats:
    """The columns' sums in each bootstrap sample of whole clusters. Seeded, so it repeats."""
    size = int(clusters.max()) + 1
    sums, rng = np.ascontiguousarray(sums_by(clusters, values, size).T), np.random.default_rng(0)
    step, parts = max(DRAWS_AT_ONCE // size, 1), []
    for start in range(0, RESAMPLES, step):
        draws = rng.integers(size, size=(min(step, RESAMPLES - start), size), dtype=np.int32)
        counts = np.array([np.bincount(row, minlength=size) for row in draws], float)
        parts.append(np.einsum("ij,kj->ik", counts, sums))  # `@` would keep BLAS threads spinning
    return np.concatenate(parts)


def interval(estimate: Any, samples: Floats) -> dict[str, float | None]:
    """The estimate, with the 95% percentile interval of the samples in which it is defined."""
    samples = samples[np.isfinite(samples)]
    enough = len(samples) >= RESAMPLES / 2 and np.isfinite(estimate)
    low, high = np.percentile(samples, [2.5, 97.5]) if enough else (np.nan, np.nan)
    return {"estimate": number(estimate), "low": number(low), "high": number(high)}
