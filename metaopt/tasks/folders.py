"""Reading documents from a folder, or from a table."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from metaopt.errors import InputError
from metaopt.tasks.files import iter_rows
from metaopt.tasks.limits import check_size
from metaopt.tasks.rows import Row, is_blank

T = TypeVar("T")
log = logging.getLogger(__name__)


class Unreadable(InputError):
    """One file gives no text."""


def read_folder(
    folder: Path, read: Callable[[Path], Iterable[T]], follow_links: bool = False
) -> Iterator[T]:
    """Yield what `read` finds in each file, in order of path, and warn of Unreadable ones.

    Documents go to a provider, so hidden files, where keys live, are never read. Nor are links
    that lead out of the folder, unless `follow_links` is set.
    """
    faults, top = [], folder.resolve()
    for file in _visible_files(folder):
        try:
            if not (follow_links or file.resolve().is_relative_to(top)):
                raise Unreadable(f"{file}: it links to a file outside the folder.")
            yield from read(file)
        except Unreadable as fault:
            faults.append(str(fault))
    if faults:
        log.warning("Files left out of the corpus: %d. The first is %s", len(faults), faults[0])


def read_text(file: Path) -> str:
    try:
        check_size(file, file.stat().st_size)
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Unreadable(f"{file}: it is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise Unreadable(f"{file}: {error.strerror}.") from None
    if "\0" in text:
        raise Unreadable(f"{file}: it holds NUL bytes. Save it as UTF-8 text.")
    return text


def table_texts(
    file: Path, columns: Sequence[str], others: Sequence[str]
) -> Iterator[tuple[int, str, Row]]:
    """Yield each row with its number and its text, from the first of `columns` that it has.

    `others` are further columns that the caller will look for.
    """
    blanks = 0
    for number, row in enumerate(iter_rows(file, columns=[*columns, *others]), 1):
        if not (column := next((name for name in columns if name in row.values), None)):
            raise InputError(
                f"{row.where}: no column {columns[0]!r} among {list(row.values)!r:.200}. Name the"
                " one that holds the text with --column."
            )
        if isinstance(text := row.values[column], dict | list):
            raise InputError(f"{row.where}: {column} should be text, not {text!r:.60}.")
        if is_blank(text):
            blanks += 1
        else:
            yield number, str(text), row
    if blanks:
        log.warning("%s: rows left out for having no text: %d.", file, blanks)


def _visible_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += (Path(parent, name) for name in files if not name.startswith("."))
    return sorted(filter(Path.is_file, found))
