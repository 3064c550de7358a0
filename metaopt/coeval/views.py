"""Generated tasks, standings and panel statistics as plain text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from metaopt.formatting import columns, few

Figures = Mapping[str, Any]

IDS_SHOWN = 10


def generation_text(summary: Figures) -> str:
    counts = ", ".join(f"{count} {split}" for split, count in summary["items"].items())
    replaced = summary["replaced"]
    lines = [
        f"Wrote {counts} items to {', '.join(summary['files'])}. Read them before you run.",
        *(f"Target {name}: {', '.join(values)}" for name, values in summary["targets"].items()),
        *(f"Nuance {name}: {', '.join(values)}" for name, values in summary["nuances"].items()),
        f"Rubric: {', '.join(summary['rubric'])}",
        f"Strata: {summary['strata_covered']} of {summary['strata']:,} covered, with at least"
        f" {summary['fewest_in_a_stratum']} in each.",
        "Replaced: {near_duplicates} near-duplicates, {failures} failures.".format(**replaced),
    ]
    for found in summary["overlap"]:
        lines.append(
            f"{found['corpus']}: holds {found['shared_grams']:,} of the {found['grams']:,} 13-grams"
            f"{_ids(found['overlapping'])}, and near-duplicates of"
            f" {len(found['near_duplicates'])} inputs{_ids(found['near_duplicates'])}."
        )
    return "\n".join([*lines, _spent(summary)])


def _ids(names: list[str]) -> str:
    return f" ({few(names, IDS_SHOWN)})" if names else ""


def _spent(summary: Figures) -> str:
    unpriced = ", ".join(summary["unpriced"])
    return f"Spent so far: ${summary['spent_dollars']:.4f}" + (
        f", without {unpriced}, whose price is not known." if unpriced else "."
    )


def standings_text(standings: Figures) -> str:
    header = ["", "student", "score (95%)", "behind the leader", "words", "$ per 1,000", "judges"]
    rows = [
        [
            str(student["rank"]),
            student["student"],
            _range(student["score"], ""),
            _range(student["behind_leader"], "") if student["rank"] > 1 else "",
            f"{student['words']:.0f}",
            f"{1000 * student['dollars_per_answer']:.2f}",
            ", ".join(student["judges"]),
        ]
        for student in standings["students"]
    ]
    notes = [f"On {standings['items']} items ({standings['split']})."]
    if left_out := standings["items_unscored"]:
        notes.append(f"Left out: {left_out} items on which some answer went unscored.")
    for name, times in standings["forfeited"].items():
        notes.append(f"{times} answers of {name} kept a judge from rating them, and count as Low.")
    for place, student in enumerate(standings["students"]):
        if student["no_answer"]:
            notes.append(f"{student['student']} gave no answer {student['no_answer']} times.")
        if place and student["behind_leader"]["low"] <= 0:
            notes.append(f"{student['student']} cannot be told apart from the leader.")
    notes += [_spent(standings), f"For `metaopt coeval stats`: {standings['scores']}"]
    return "\n".join([_table(header, rows), "", *notes])


def diagnosis_text(found: Figures) -> str:
    lines = [
        f"ICC(3,k) of {len(found['judges'])} judges: {_figure(found['icc'], '')}, over the"
        f" {found['cells']:,} cells that all of them scored."
    ]
    for judge, count in found["judges_left_out"].items():
        lines.append(f"Left out: {judge}, who gave only {count:,} scores.")
    if found["repeated_rows"] or found["rows_without_score"]:
        lines.append(
            f"{found['repeated_rows']:,} repeated scores were averaged, and"
            f" {found['rows_without_score']:,} rows have no score."
        )
    if best := found["recommended"]:
        alike = best["families"] == 1
        note = " They are of one family, and may share their faults." if alike else ""
        lines.append(f"Recommended: {', '.join(best['judges'])} (ICC {best['icc']:.3f}).{note}")
    parts = ["\n".join(lines), _subsets_table(found), _judges_table(found), _closing(found)]
    return "\n\n".join(filter(None, parts))


def _subsets_table(found: Figures) -> str:
    """The most consistent panel of each size, and the recommended one."""
    best = {len(subset["judges"]): subset for subset in reversed(found["subsets"])}
    shown = [
        s for s in found["subsets"] if s is best[len(s["judges"])] or s is found["recommended"]
    ]
    rows = [
        [_figure(s["icc"], ""), f"{s['cells']:,}", str(s["families"]), ", ".join(s["judges"])]
        for s in shown
    ]
    return _table(["ICC", "cells", "families", "panel"], rows) if rows else ""


def _judges_table(found: Figures) -> str:
    length, truth = found["length_bias"] or {}, found["truth"] or {}
    columns = {
        "mean": {judge: _figure(value, "") for judge, value in found["mean_score"].items()},
        "weight": {judge: _figure(value, "") for judge, value in found["weights"].items()},
        "length bias (95%)": {j: _range(value) for j, value in length.get("judges", {}).items()},
        "self-preference (95%)": {j: _range(v) for j, v in found["self_preference"].items()},
        "Spearman": {judge: _figure(value) for judge, value in truth.get("judges", {}).items()},
    }
    filled = {title: cells for title, cells in columns.items() if cells}
    rows = ([j, *(cells.get(j, "") for cells in filled.values())] for j in found["judges"])
    return _table(["judge", *filled], rows)


def _closing(found: Figures) -> str:
    lines = ["There are no lengths, so length bias was not measured."]
    if length := found["length_bias"]:
        lines = [
            f"Length bias of the ensemble: {_range(length['ensemble'])}; of one judge, on average,"
            f" {_figure(length['mean_absolute'], '')} either way."
        ]
    if truth := found["truth"]:
        lines.append(
            f"Spearman of the ensemble with the truth: {_figure(truth['spearman'])}, or"
            f" {_figure(truth['spearman_weighted'])} with the weights. Regret, the best judge less"
            f" the worst: {_figure(truth['regret'], '')}."
        )
    return "\n".join(lines)


def _figure(value: float | None, sign: str = "+") -> str:
    return "undefined" if value is None else f"{value:{sign}z.3f}"


def _range(found: Figures, sign: str = "+") -> str:
    estimate, low, high = (_figure(found[key], sign) for key in ("estimate", "low", "high"))
    return estimate if found["low"] is None else f"{estimate} [{low}, {high}]"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *([" ".join(cell.split()) for cell in row] for row in rows)]
    return "\n".join(columns(lines, left=len(header)))
