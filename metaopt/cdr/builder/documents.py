"""Reads documents, and cuts long ones into passages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from metaopt.cdr.rows import digest
from metaopt.errors import InputError
from metaopt.tasks import Row
from metaopt.tasks.folders import read_folder, read_text, table_texts
from metaopt.tasks.rows import is_blank
from metaopt.text import passages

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
    """Read the text files under a folder, or a table that has `column`."""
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
    return read_folder(
        folder, lambda file: [Document(file.relative_to(folder).as_posix(), read_text(file))]
    )


def table_documents(
    path: Path, column: str, others: Sequence[str] = ()
) -> Iterator[tuple[Document, Row]]:
    """Each row that has text. `others` are further columns that the caller will look for."""
    for _, text, row in table_texts(path, [column], [*PLACE_COLUMNS, *others]):
        places = map(row.values.get, PLACE_COLUMNS)
        name, split, group = (None if is_blank(value) else str(value) for value in places)
        yield Document(name or digest(text), text, split, group), row
