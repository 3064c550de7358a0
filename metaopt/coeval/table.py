"""Reads a table of judges' scores into arrays."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from metaopt.coeval.columns import Columns, Labels
from metaopt.coeval.families import lineage
from metaopt.coeval.measures import Codes, Floats, means_by
from metaopt.errors import InputError

LABELS = ("item", "student", "judge", "criterion")
OPTIONAL = ("length", "truth", "judge_family", "student_family")
MOST_JUDGES = 60
STRAY = 0.05  # a judge with under this share of the busiest one's scores is not of the panel
_FIX = "Give one row per score, with the columns item, student, judge, criterion, score, length."


@dataclass(frozen=True)
class ScoreTable:
    """A response is one student's answer to one item; a cell is one criterion of a response."""

    judges: list[str]
    students: list[str]
    criteria: list[str]
    judge_families: list[list[str]]
    student_families: list[list[str]]
    scores: Floats  # cells by judges
    cell_response: Codes
    cell_criterion: Codes
    response_item: Codes
    response_student: Codes
    length: Floats  # by response, as is truth
    truth: Floats
    counts: dict[str, Any]

    def by_response(self, values: Floats) -> Floats:
        return means_by(self.cell_response, values, len(self.response_item))


def read_table(path: Path) -> ScoreTable:
    everything = _read_columns(path)
    panel, strays = _of_the_panel(everything)
    item, student, judge, criterion = map(panel.labels, LABELS)
    students, judges, criteria = student.names, judge.names, criterion.names
    responses, response = np.unique(item.codes * len(students) + student.codes, return_inverse=True)
    cells, cell = np.unique(response * len(criteria) + criterion.codes, return_inverse=True)
    score = panel.figures("score")
    scores = means_by(cell * len(judges) + judge.codes, score[:, None], len(cells) * len(judges))
    length, truth = (
        means_by(response, panel.figures(name)[:, None], len(responses))[:, 0]
        for name in ("length", "truth")
    )
    counts = {
        "rows": len(everything.rows),
        "rows_without_score": len(everything.rows) - len(score) - sum(strays.values()),
        "repeated_rows": len(score) - int(np.isfinite(scores).sum()),
        "judges_left_out": strays,
        "responses": len(responses),
    }
    return ScoreTable(
        judges,
        students,
        criteria,
        _families(panel, "judge_family", judge),
        _families(panel, "student_family", student),
        scores.reshape(len(cells), len(judges)),
        *np.divmod(cells, len(criteria)),
        *np.divmod(responses, len(students)),
        length,
        truth,
        counts,
    )


def _read_columns(path: Path) -> Columns:
    required = (*LABELS, "score")
    columns = Columns.read(path, (*required, *OPTIONAL))
    if not len(columns.rows):
        raise InputError(f"{path}: holds no rows. {_FIX}")
    for name in required:
        if name not in columns.header:
            raise InputError(f"{path}: no column {name!r} among {columns.header!r:.200}. {_FIX}")
    return columns


def _of_the_panel(everything: Columns) -> tuple[Columns, dict[str, int]]:
    """The rows with a score. A stray judge would leave hardly a cell that every judge scored."""
    scored = everything.only(~np.isnan(everything.figures("score")))
    if not len(scored.rows):
        raise InputError(f"{scored.path}: every score is empty. {_FIX}")
    judges, judge = scored.labels("judge")
    sizes = np.bincount(judge)
    stray = sizes < STRAY * sizes.max()
    strays = {judges[code]: int(sizes[code]) for code in np.flatnonzero(stray)}
    if (size := len(judges) - len(strays)) > MOST_JUDGES:
        raise InputError(
            f"{scored.path}: names {size:,} judges, over the limit of {MOST_JUDGES}. Check the"
            " `judge` column, or keep one panel's rows."
        )
    return scored.only(~stray[judge]), strays


def _families(panel: Columns, column: str, models: Labels) -> list[list[str]]:
    firsts = np.unique(models.codes, return_index=True)[1]
    stated = (panel.text(column, first) for first in firsts)
    return [lineage(name, family) for name, family in zip(models.names, stated, strict=True)]
