"""How far a panel can be trusted: agreement, length bias, self-preference and accuracy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from metaopt.coeval import measures
from metaopt.coeval.measures import Floats, interval, mean, number, ratio, spearman
from metaopt.coeval.table import ScoreTable

ALL_SUBSETS_UP_TO = 10  # judges
THIN = 0.1  # a subset with under this share of the fullest one's cells is never recommended

Subset = tuple[int, ...]


def diagnose(table: ScoreTable) -> dict[str, Any]:
    by_judge = table.by_response(table.scores)
    weights = measures.reliability_weights(by_judge)
    ensemble = table.by_response(mean(table.scores)[:, None])[:, 0]
    complete = table.scores[~np.isnan(table.scores).any(1)]
    subsets = _subsets(table)
    return {
        "icc": measures.icc(complete),
        "cells": len(complete),
        "judges": table.judges,
        **table.counts,
        "recommended": _recommend(subsets),
        "subsets": subsets,
        "mean_score": dict(zip(table.judges, map(number, mean(by_judge.T)), strict=True)),
        "weights": dict(zip(table.judges, map(number, weights), strict=True)),
        "length_bias": _length_bias(table, by_judge, ensemble),
        "self_preference": _self_preference(table, by_judge),
        "truth": _against_truth(table, by_judge, ensemble, weights),
    }


def _subsets(table: ScoreTable) -> list[dict[str, Any]]:
    """Each subset's ICC, over the cells that all its judges scored, the highest first."""
    bits = 1 << np.arange(len(table.judges))
    scored_by = ~np.isnan(table.scores) @ bits
    columns = np.ascontiguousarray(table.scores.T)

    @cache
    def measure(subset: Subset) -> dict[str, Any]:
        wanted = bits[list(subset)].sum()
        cells = columns[list(subset)].compress((scored_by & wanted) == wanted, axis=1).T
        return {
            "judges": [table.judges[judge] for judge in subset],
            "families": len({table.judge_families[judge][0] for judge in subset}),
            "icc": measures.icc(cells),
            "cells": len(cells),
        }

    found = map(measure, _candidates(len(table.judges), lambda s: _consistency(measure(s))))
    return sorted(found, key=_consistency, reverse=True)


def _consistency(subset: dict[str, Any]) -> float:
    return -np.inf if subset["icc"] is None else round(subset["icc"], 12)


def _candidates(judges: int, consistency: Callable[[Subset], float]) -> Iterator[Subset]:
    """Every subset; of a large panel, those met by dropping the least helpful judge in turn."""
    panel = tuple(range(judges))
    if judges <= ALL_SUBSETS_UP_TO:
        for size in range(2, judges + 1):
            yield from combinations(panel, size)
        return
    while len(panel) >= 2:
        yield panel
        panel = max(combinations(panel, len(panel) - 1), key=consistency)


def _recommend(subsets: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Judges of one vendor agree partly by sharing their faults, so two vendors come first."""
    fullest = max((subset["cells"] for subset in subsets), default=0)
    sound = [s for s in subsets if _consistency(s) > 0 and s["cells"] >= THIN * fullest]
    return next(iter([s for s in sound if s["families"] > 1] or sound), None)


def _resampled(table: ScoreTable, values: Floats) -> Floats:
    """Every resample of a single item is the same, which would pass for certainty."""
    sums = measures.resampled_sums(table.response_item, values)
    return sums if table.response_item.any() else sums * np.nan


def _length_bias(table: ScoreTable, by_judge: Floats, ensemble: Floats) -> dict[str, Any] | None:
    """Pearson's r of a response's length and its score."""
    if np.isnan(table.length).all():
        return None
    terms = np.hstack([measures.moments(table.length, s) for s in (*by_judge.T, ensemble)])
    estimates = measures.correlation(terms.sum(0).reshape(-1, 6))
    sums = _resampled(table, terms)
    samples = measures.correlation(sums.reshape(len(sums), -1, 6))
    *judges, whole = map(interval, estimates, samples.T)
    return {
        "judges": dict(zip(table.judges, judges, strict=True)),
        "mean_absolute": number(mean(np.abs(estimates[:-1]))),
        "ensemble": whole,
    }


def _self_preference(table: ScoreTable, by_judge: Floats) -> dict[str, Any]:
    """How much further a judge rises above neutral judges on its own family than on the others."""
    students = _same_family(table.student_families, table.judge_families)
    own = (students | np.equal.outer(table.students, table.judges))[table.response_student]
    neutral = np.where(own, np.nan, by_judge)
    neutral -= measures.leniency(neutral)[0]
    peers = ~_same_family(table.judge_families, table.judge_families)
    terms = {}
    for judge in np.flatnonzero(own.any(0)):
        gap = by_judge[:, judge] - mean(neutral[:, peers[judge]])
        sides = [np.isfinite(gap) & side for side in (own[:, judge], ~own[:, judge])]
        terms[table.judges[judge]] = [*sides, *(np.where(side, gap, 0) for side in sides)]
    if not terms:
        return {}

    def preference(sums: Floats) -> Floats:
        on_own, on_others, own_gap, others_gap = np.moveaxis(sums, -1, 0)
        return ratio(own_gap, on_own) - ratio(others_gap, on_others)

    columns = np.column_stack([column for four in terms.values() for column in four])
    sums = _resampled(table, columns)
    estimates = preference(columns.sum(0).reshape(-1, 4))
    samples = preference(sums.reshape(len(sums), -1, 4))
    return dict(zip(terms, map(interval, estimates, samples.T), strict=True))


def _same_family(rows: list[list[str]], columns: list[list[str]]) -> Any:
    return np.array([[not set(row).isdisjoint(column) for column in columns] for row in rows])


def _against_truth(
    table: ScoreTable, by_judge: Floats, ensemble: Floats, weights: Floats
) -> dict[str, Any] | None:
    if np.isnan(table.truth).all():
        return None
    judges = [spearman(scores, table.truth) for scores in by_judge.T]
    known = [value for value in judges if value is not None]
    weighted = table.by_response(mean(table.scores, weights)[:, None])[:, 0]
    cells, cell_truth = mean(table.scores), table.truth[table.cell_response]
    order = np.argsort(table.cell_criterion, kind="stable")
    of_criterion = np.split(order, np.bincount(table.cell_criterion).cumsum()[:-1])
    return {
        "spearman": spearman(ensemble, table.truth),
        "spearman_weighted": spearman(weighted, table.truth),
        "judges": dict(zip(table.judges, judges, strict=True)),
        "criteria": {
            name: spearman(cells[rows], cell_truth[rows])
            for name, rows in zip(table.criteria, of_criterion, strict=True)
        },
        "regret": max(known) - min(known) if known else None,
    }
