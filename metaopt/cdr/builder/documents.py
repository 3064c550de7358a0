"""Reads documents, and cuts long ones into passages."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from metaopt.cdr.rows import digest
from metaopt.errors import InputError
from metaopt.tasks import Row, iter_rows
from metaopt.tasks.folders import visible_files
from metaopt.tasks.limits import check_size
from metaopt.tasks.rows import is_blank
from metaopt.text import passages

log = logging.getLogger(__name__)

MAX_CHARACTERS = 10_000  # as in the benchmark
PLACE_COLUMNS = ("id", "split", "group")


@dataclass(frozen=True, slots=True)
class Document:
    id: str  # the passages of one document share it, and so stay in one split
    text: str
    split: str | None = None
    group: str | None = None  # related documents, which also stay in one split


def read_documents(
    path: Path, column: str = "text", max_characters: int = MAX_CHARACTERS
) -> list[Document]:
    """From the text files under a folder, or from a table that has `column`."""
    documents = (
        _from_folder(path) if path.is_dir() else (d for d, _ in table_documents(path, column))
    )
    cut = [
        replace(document, text=passage)
        for document in documents
        for passage in passages(document.text, max_characters)
        if passage.strip()
    ]
    if not cut:
        raise InputError(f"{path}: holds no documents. Give UTF-8 text files, or rows with text.")
    return cut


def _from_folder(folder: Path) -> Iterator[Document]:
    skipped = []
    for file in visible_files(folder):
        name = file.relative_to(folder)
        # A link out of the folder may lead to keys, and tasks go to a provider.
        text = _text_of(file) if file.resolve().is_relative_to(folder.resolve()) else None
        if text is None:
            skipped.append(name)
        else:
            yield Document(name.as_posix(), text)
    if skipped:
        log.warning(
            f"Left out {len(skipped):,} files that are not UTF-8 text or lie outside the folder, "
            f"such as {str(skipped[0])!r}."
        )


def _text_of(file: Path) -> str | None:
    try:
        check_size(file, file.stat().st_size)
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        return None
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Make it readable, or move it away.") from None
    return None if "\0" in text else text


def table_documents(
    path: Path, column: str, others: Sequence[str] = ()
) -> Iterator[tuple[Document, Row]]:
    """Each row that has text. `others` are further columns that the caller will look for."""
    for row in iter_rows(path, columns=[column, *PLACE_COLUMNS, *others]):
        if column not in row.values:
            raise InputError(
                f"{row.where}: no column {column!r} among {list(row.values)!r:.200}. "
                "Name the one that holds the text with --column."
            )
        if isinstance(text := row.values[column], dict | list):
            raise InputError(f"{row.where}: {column} should be text, not {text!r:.60}.")
        if not is_blank(text):
            places = map(row.values.get, PLACE_COLUMNS)
            name, split, group = (None if is_blank(value) else str(value) for value in places)
            yield Document(name or digest(text), str(text), split, group), row
