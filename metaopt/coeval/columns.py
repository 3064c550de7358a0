"""The columns of a table of scores, as labels and as numbers."""

from __future__ import annotations

import math
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from metaopt.coeval.measures import Codes, Floats
from metaopt.errors import InputError
from metaopt.tasks import iter_rows
from metaopt.tasks.rows import label_text

LARGEST = 1e15
WORDS = {
    **dict.fromkeys(("high", "true", "yes"), 1.0),
    "medium": 0.5,
    **dict.fromkeys(("low", "false", "no"), 0.0),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "none", "null", "-"), math.nan),
}
DECIMAL = re.compile(r"\d*[.,]\d*[1-9]\d*")
GROUPED = re.compile(r"[1-9]\d{0,2}([,.' ]\d{3})+")


class Labels(NamedTuple):
    names: list[str]  # sorted, so that the order of rows changes no figure
    codes: Codes  # by row


class _Column:
    """Holds each distinct value once, since a table repeats a few values in very many rows."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.codes = array("i")
        self._code_of: dict[object, int] = {}

    def append(self, value: Any) -> None:
        key = value if value is None or type(value) is str else (repr(value),)  # 1 is not True
        if (code := self._code_of.get(key)) is None:
            code = self._code_of[key] = len(self.values)
            self.values.append(value)
        self.codes.append(code)


@dataclass(frozen=True)
class Columns:
    path: Path
    header: list[str]  # every column that some row has
    rows: Codes  # the numbers of the rows in use, from 0
    _columns: dict[str, _Column]

    @classmethod
    def read(cls, path: Path, names: Sequence[str]) -> Self:
        columns = {name: _Column() for name in names}
        appenders = [(name, column.append) for name, column in columns.items()]
        header: dict[str, Any] = {}
        for _, values in iter_rows(path, columns=names):
            header |= values
            for name, append in appenders:
                append(values.get(name))
        return cls(path, list(header), np.arange(len(columns[names[0]].codes)), columns)

    def only(self, keep: NDArray[np.bool_]) -> Self:
        return replace(self, rows=self.rows[keep])

    def text(self, name: str, position: int) -> str:
        column = self._columns[name]
        return label_text(column.values[column.codes[self.rows[position]]])

    def labels(self, name: str) -> Labels:
        """Spellings of one label are merged under the commonest."""
        keys, uses = {}, Counter[tuple[str, str]]()
        for code, value, count in self._distinct(name):
            text = label_text(value)
            if not (key := unicodedata.normalize("NFKC", text).strip()):
                where = self._place(name, code)
                raise InputError(f"{where}: the {name} is empty. Fill it in, or remove the row.")
            # Two items' ids may differ by case alone.
            keys[code] = key if name == "item" else key.casefold().rstrip(".")
            uses[keys[code], text] += count
        spellings = dict(pair for pair, _ in reversed(uses.most_common()))
        ranks = {key: rank for rank, key in enumerate(sorted(spellings))}
        by_code = {code: ranks[key] for code, key in keys.items()}
        return Labels([spellings[key] for key in ranks], self._by_row(name, by_code, np.intp))

    def figures(self, name: str) -> Floats:
        values = {code: value for code, value, _ in self._distinct(name)}
        texts = (value for value in values.values() if isinstance(value, str))
        are_counts = name == "length" and not any(map(_has_decimals, texts))
        figures = {}
        for code, value in values.items():
            try:
                figures[code] = _figure(str(value), are_counts and isinstance(value, str))
            except ValueError:
                words = "" if name == "length" else ", or High, Medium or Low"
                raise InputError(
                    f"{self._place(name, code)}: the {name} is {value!r:.60}. Write a plain number"
                    f" such as 0.5 or 1200{words}, or leave it empty."
                ) from None
        return self._by_row(name, figures, np.float64)

    def _codes(self, name: str) -> Codes:
        return np.asarray(self._columns[name].codes)[self.rows]

    def _distinct(self, name: str) -> Iterator[tuple[int, Any, int]]:
        """The code, the value and the count of each value in use."""
        counts, values = np.bincount(self._codes(name)).tolist(), self._columns[name].values
        return ((code, values[code], count) for code, count in enumerate(counts) if count)

    def _by_row(self, name: str, by_code: dict[int, Any], kind: type) -> NDArray[Any]:
        lookup: NDArray[Any] = np.zeros(len(self._columns[name].values), kind)
        lookup[list(by_code)] = list(by_code.values())
        return lookup[self._codes(name)]

    def _place(self, name: str, code: int) -> str:
        """Find a value's first row by reading the file again, so that no place is kept."""
        number = self.rows[np.argmax(self._codes(name) == code)]
        return next(islice(iter_rows(self.path, columns=list(self._columns)), number, None)).where


def _has_decimals(text: str) -> bool:
    """Whether a number surely has decimals. Among such lengths, 4.875 is not 4,875."""
    return bool(DECIMAL.fullmatch(text.strip()) and not GROUPED.fullmatch(text.strip()))


def _figure(text: str, is_count: bool) -> float:
    """Read a number. In a count, 1,234 and 1.234 are thousands; a score of 1,234 is refused."""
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
