"""Rows from an Excel workbook."""

from __future__ import annotations

import logging
import re
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from metaopt.errors import InputError
from metaopt.tasks.grids import HEADER_WITHIN, Line, filled, find_header, grid_rows
from metaopt.tasks.limits import check_size
from metaopt.tasks.rows import Row

# openpyxl has no error of its own for a damaged file.
DAMAGE = (zlib.error, EOFError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError)

# The column and the last row of each merged range, by its first row.
Merges = dict[int, list[tuple[int, int]]]

log = logging.getLogger(__name__)


def workbook_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    from zipfile import BadZipFile, ZipFile

    from openpyxl.reader.excel import ExcelReader

    try:
        with ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        reader = ExcelReader(path, read_only=True, data_only=True)
        with closing(reader.archive):
            with warnings.catch_warnings(action="ignore"):  # about styles and other features unread
                reader.read()
            if sheet := _pick_sheet(reader.wb.worksheets, columns, path):
                # A streamed sheet does not list its merges, so they are read from its XML.
                parts = {found.name: link.target for found, link in reader.parser.find_sheets()}
                merges = _merges(reader.archive.read(parts[sheet.title]))
                yield from grid_rows(_cells(sheet, merges), columns, str(path))
    except (BadZipFile, *DAMAGE) as error:
        raise InputError(
            f"{path}: not a readable workbook ({error}). Save it as .xlsx, without a password."
        ) from None


def _pick_sheet(sheets: Sequence[Any], columns: Sequence[str], path: Path) -> Any:
    """The one visible sheet whose header names most of `columns`."""
    matches = {}
    for sheet in sheets:
        sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
        top = list(islice(filled(enumerate(sheet.values)), HEADER_WITHIN))
        if top and sheet.sheet_state == "visible":
            matches[sheet] = find_header(top, columns).matches
    most = max(matches.values(), default=0)
    best = [sheet for sheet, count in matches.items() if count >= min(most, 2)]
    if len(best) > 1:
        titles = ", ".join(repr(sheet.title) for sheet in best)
        raise InputError(f"{path}: several sheets hold rows ({titles}). Give each a file.")
    if others := [repr(sheet.title) for sheet in matches if sheet not in best]:
        log.warning(f"{path}: read the sheet {best[0].title!r}, and left out {', '.join(others)}.")
    return best[0] if best else None


def _cells(sheet: Any, merges: Merges) -> Iterator[Line]:
    """A cell that is merged down a column gives its value to each of its rows."""
    carried: dict[int, tuple[int, Any]] = {}  # by column: the last row, and the value
    for number, cells in enumerate(sheet.iter_rows(), 1):
        values = [_value(cell) for cell in cells]
        for column, last in merges.get(number, ()):
            carried[column] = last, values[column] if column < len(values) else ""
        for column, (last, value) in carried.items():
            if number <= last:
                values += [""] * (column + 1 - len(values))
                values[column] = value
        yield number, values


def _merges(xml: bytes) -> Merges:
    from openpyxl.utils import column_index_from_string

    ranges = re.findall(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', xml)
    merges = defaultdict(list)
    for letters, first, last in ranges:
        merges[int(first)].append((column_index_from_string(letters.decode()) - 1, int(last)))
    return merges


def _value(cell: Any) -> Any:
    """A cell as JSON, and as it was typed."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str | bool):
        return value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, date | time | timedelta):
        return str(value)
    pattern = cell.number_format
    if pattern.endswith("%"):
        return f"{value * 100:.15g}%"
    if isinstance(value, int) and len(pattern) > 1 and not pattern.strip("0"):
        return str(value).zfill(len(pattern))  # a code such as 007, stored as 7
    return float(f"{value:.15g}") if isinstance(value, float) else value  # Excel shows 15 digits
