"""The documents of a corpus, one at a time: a folder, a single file, or a table of texts."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from metaopt.autodata.formats import READERS, read_document
from metaopt.errors import InputError
from metaopt.records import Task
from metaopt.tasks import SUFFIXES
from metaopt.tasks.folders import Unreadable, read_folder, table_texts
from metaopt.tasks.rows import is_blank
from metaopt.text import passages, scrub

TEXT_COLUMNS = ("text", "document", "input", "content")
# A CSV or JSON file that lies among documents is rarely a table of them.
FOLDER_TABLES = (".jsonl", ".ndjson", ".parquet")


def read_corpus(path: Path, max_characters: int, column: str | None = None) -> Iterator[Task]:
    """A long document gives several tasks, which share a group and so stay in one split."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    read = _table if is_table(path) else _file
    found = False
    for name, text in _folder(path, column) if path.is_dir() else read(path, path.name, column):
        found = True
        yield from cut_up(Task(scrub(name), text), max_characters)
    if not found:
        fix = f"Add files that end in {_endings()}" if path.is_dir() else "Add rows with a `text`"
        raise InputError(f"{path}: holds no documents. {fix}.")


def cut_up(task: Task, max_characters: int) -> list[Task]:
    text = scrub(task.input.replace("\r\n", "\n").replace("\r", "\n").strip())
    parts = [part.strip() for part in passages(text, max_characters) if part.strip()]
    if len(parts) == 1:
        return [Task(task.id, text, None, task.group, task.split, where=task.where)]
    return [
        Task(f"{task.id}#{n}", part, None, task.group or task.id, task.split, where=task.where)
        for n, part in enumerate(parts, 1)
    ]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def _folder(folder: Path, column: str | None) -> Iterator[tuple[str, str]]:
    return read_folder(
        folder, lambda file: _file(file, file.relative_to(folder).as_posix(), column)
    )


def _file(file: Path, name: str, column: str | None) -> Iterator[tuple[str, str]]:
    if file.suffix.lower() in FOLDER_TABLES:
        yield from _table(file, name, column)
    elif file.suffix.lower() in READERS:
        yield name, read_document(file)
    else:
        raise Unreadable(f"{file}: its name does not end in {_endings()}.")


def _table(file: Path, name: str, column: str | None) -> Iterator[tuple[str, str]]:
    for number, text, row in table_texts(file, [column] if column else TEXT_COLUMNS, ["id"]):
        label = row.values.get("id")
        yield f"{name}:{number}" if is_blank(label) else str(label).strip(), text


def _endings() -> str:
    return ", ".join((*READERS, *FOLDER_TABLES))
