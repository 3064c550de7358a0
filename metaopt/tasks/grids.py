"""Finding the header in a grid of cells, and naming the cells below it."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from statistics import median_low
from typing import Any, NamedTuple

from metaopt.errors import InputError
from metaopt.tasks.rows import Row, is_blank, loose, spell

HEADER_WITHIN = 30  # rows that are not empty
MMLU_HEADER = ("question", "A", "B", "C", "D", "answer")

log = logging.getLogger(__name__)

Line = tuple[int, Sequence[Any]]  # a row's number and its cells


class Header(NamedTuple):
    position: int
    matches: int  # how many of the caller's columns it names


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if not all(map(is_blank, line[1])))


def with_header(top: list[Line]) -> list[Line]:
    """MMLU's own files have no header: each row is a question, four choices and a letter."""
    letters = MMLU_HEADER[1:-1]
    is_mmlu = all(len(cells) == len(MMLU_HEADER) and cells[-1] in letters for _, cells in top)
    return [(0, MMLU_HEADER), *top] if top and is_mmlu else top


def find_header(top: Sequence[Line], columns: Sequence[str]) -> Header:
    """The first row that names most of `columns`, or else the first as wide as the table."""
    wanted = set(map(loose, columns))
    widths = [_width(cells) for _, cells in top]
    usual = median_low(widths[len(widths) // 2 :])
    ranks = [
        (len(wanted.intersection(map(loose, cells))), width >= min(usual, 2), width >= usual)
        for (_, cells), width in zip(top, widths, strict=True)
    ]
    best = max(ranks)
    return Header(ranks.index(best), best[0])


def grid_rows(lines: Iterable[Line], columns: Sequence[str], source: str) -> Iterator[Row]:
    lines = filled(lines)
    top = with_header(list(islice(lines, HEADER_WITHIN)))
    if not top:
        return
    position = find_header(top, columns).position
    header_number, header = top[position]
    width = _width(header)
    titles = [f"column {i}" if is_blank(c) else c for i, c in enumerate(header[:width], 1)]
    names = spell(titles, columns, f"{source}, row {header_number}")
    if above := [number for number, cells in top[:position] if _width(cells) >= width]:
        log.warning(
            f"{source}: left out row {', '.join(map(str, above))}, "
            f"above the header in row {header_number}."
        )
    for number, cells in chain(top[position + 1 :], lines):
        where = f"{source}, row {number}"
        if cells == header:
            log.warning(f"{where}: left out, since it repeats the header.")
            continue
        if len(cells) < width:
            cells = [*cells, *[""] * (width - len(cells))]
        elif len(cells) > width and _width(cells) > width:
            raise InputError(
                f"{where}: {_width(cells)} cells, but the header in row {header_number} has "
                f"{width}. Name every column, and put quotes around a value that holds the "
                "separator."
            )
        yield Row(where, dict(zip(names, cells, strict=False)))


def _width(cells: Sequence[Any]) -> int:
    """The number of cells up to the last that holds something."""
    width = len(cells)
    while width and is_blank(cells[width - 1]):
        width -= 1
    return width
