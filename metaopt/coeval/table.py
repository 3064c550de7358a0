"""Reads a table of judges' scores into arrays."""

from __future__ import annotations

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from metaopt.coeval.families import lineage
from metaopt.coeval.measures import Codes, Floats, means_by
from metaopt.errors import InputError
from metaopt.tasks import Row, iter_rows
from metaopt.tasks.rows import label_text

log = logging.getLogger(__name__)

LABELS = ("item", "student", "judge", "criterion")
FIGURES = ("score", "length", "truth")
MOST_JUDGES = 60
STRAY = 0.05  # a judge with under this share of the busiest one's scores is not of the panel
LARGEST = 1e15
WORDS = {
    **dict.fromkeys(("high", "true", "yes"), 1.0),
    "medium": 0.5,
    **dict.fromkeys(("low", "false", "no"), 0.0),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "none", "null", "-"), math.nan),
}
DECIMAL = re.compile(r"\d*[.,]\d*[1-9]\d*")
GROUPED = re.compile(r"[1-9]\d{0,2}([,.' ]\d{3})+")


@dataclass(frozen=True)
class Table:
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


def read_table(path: Path) -> Table:
    columns = (*LABELS, *FIGURES, "judge_family", "student_family")
    return table_of(iter_rows(path, columns=columns), str(path))


def table_of(given: Iterable[Row], source: str) -> Table:
    everything = list(given)
    if not everything:
        raise InputError(f"{source}: holds no rows. {_MEND}")
    for name in (*LABELS, "score"):
        if not any(name in row.values for row in everything):
            found = list(everything[0].values)
            raise InputError(f"{source}: no column {name!r} among {found!r:.200}. {_MEND}")
    rows, score, strays = _of_the_panel(everything, source)
    (_, item), (students, student), (judges, judge), (criteria, criterion) = (
        _coded(rows, name) for name in LABELS
    )
    responses, response = np.unique(item * len(students) + student, return_inverse=True)
    cells, cell = np.unique(response * len(criteria) + criterion, return_inverse=True)
    scores = means_by(cell * len(judges) + judge, score[:, None], len(cells) * len(judges))
    others = np.column_stack([_figures(rows, "length"), _figures(rows, "truth")])
    length, truth = means_by(response, others, len(responses)).T
    counts = {
        "rows": len(everything),
        "rows_without_score": len(everything) - len(rows) - sum(strays.values()),
        "repeated_rows": len(rows) - int(np.isfinite(scores).sum()),
        "judges_left_out": strays,
        "responses": len(responses),
    }
    return Table(
        judges,
        students,
        criteria,
        _families(rows, "judge", judges, judge),
        _families(rows, "student", students, student),
        scores.reshape(len(cells), len(judges)),
        *np.divmod(cells, len(criteria)),
        *np.divmod(responses, len(students)),
        length,
        truth,
        counts,
    )


_MEND = "Give one row per score, with the columns item, student, judge, criterion, score, length."


def _of_the_panel(rows: list[Row], source: str) -> tuple[list[Row], Floats, dict[str, int]]:
    """The rows with a score. A stray judge would leave hardly a cell that every judge scored."""
    score = _figures(rows, "score")
    rows, score = _where(rows, score, ~np.isnan(score))
    if not rows:
        raise InputError(f"{source}: every score is empty. {_MEND}")
    judges, judge = _coded(rows, "judge")
    sizes = np.bincount(judge)
    stray = sizes < STRAY * sizes.max()
    strays = {judges[code]: int(sizes[code]) for code in np.flatnonzero(stray)}
    if (size := len(judges) - len(strays)) > MOST_JUDGES:
        raise InputError(
            f"{source}: names {size:,} judges, over the limit of {MOST_JUDGES}. Check the `judge`"
            " column, or keep one panel's rows."
        )
    return *_where(rows, score, ~stray[judge]), strays


def _where(rows: list[Row], score: Floats, keep: Any) -> tuple[list[Row], Floats]:
    return [row for row, kept in zip(rows, keep.tolist(), strict=True) if kept], score[keep]


def _coded(rows: list[Row], name: str) -> tuple[list[str], Codes]:
    """Labels in sorted order, so that the order of rows changes no figure."""
    values = [v if type(v := row.values.get(name)) is str else label_text(v) for row in rows]
    keys: dict[str, str] = {}
    spellings: dict[str, str] = {}  # the commonest of each label
    for value, _ in Counter(values).most_common():
        if not (key := unicodedata.normalize("NFKC", value).strip()):
            where = rows[values.index(value)].where
            raise InputError(f"{where}: the {name} is empty. Fill it in, or remove the row.")
        # Two items' ids may differ by case alone.
        keys[value] = key if name == "item" else key.casefold().rstrip(".")
        spellings.setdefault(keys[value], value.strip())
    codes = {key: code for code, key in enumerate(sorted(spellings))}
    return [spellings[key] for key in codes], np.array([codes[keys[value]] for value in values])


def _families(rows: list[Row], role: str, names: list[str], codes: Codes) -> list[list[str]]:
    firsts = np.unique(codes, return_index=True)[1]
    stated = (label_text(rows[first].values.get(f"{role}_family")) for first in firsts)
    return [lineage(name, family) for name, family in zip(names, stated, strict=True)]


def _figures(rows: list[Row], name: str) -> Floats:
    cells = [row.values.get(name) for row in rows]
    texts = {cell for cell in cells if isinstance(cell, str)}
    counts = name == "length" and not any(map(_has_decimals, texts))
    figures = []
    for (where, _), value in zip(rows, cells, strict=True):
        try:
            figures.append(_figure(str(value), counts and isinstance(value, str)))
        except ValueError:
            words = "" if name == "length" else ", or High, Medium or Low"
            raise InputError(
                f"{where}: the {name} is {value!r:.60}. Write a plain number such as 0.5 or"
                f" 1200{words}, or leave it empty."
            ) from None
    return np.array(figures)


def _has_decimals(text: str) -> bool:
    """Beyond doubt. Lengths may be logarithms or means, and 4.875 is then not 4,875."""
    return bool(DECIMAL.fullmatch(text.strip()) and not GROUPED.fullmatch(text.strip()))


@lru_cache(maxsize=4096)
def _figure(text: str, is_count: bool) -> float:
    """In a count, 1,234 and 1.234 are thousands. A score of 1,234 is ambiguous, and refused."""
    text = unicodedata.normalize("NFKC", text).strip().casefold().replace("\u2212", "-")
    if text in WORDS:
        return WORDS[text]
    if GROUPED.fullmatch(text):
        if is_count and not text.endswith(".000"):
            return float(re.sub(r"\D", "", text))
        return float(text)
    if "," in text and "." in text:  # the last of them is the decimal mark
        text = text.replace(min(",.", key=text.rfind), "")
    figure = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    if not abs(figure) < LARGEST:
        raise ValueError(text)
    return figure
