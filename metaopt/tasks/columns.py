"""From rows to tasks: which column is what, and each task's id."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from metaopt.config import TasksConfig
from metaopt.digests import text_digest
from metaopt.errors import InputError
from metaopt.records import Split, Task, as_text
from metaopt.tasks.attachments import attach_files
from metaopt.tasks.files import iter_rows
from metaopt.tasks.rows import Row, is_blank, label_text, loose, object_rows

log = logging.getLogger(__name__)

ROLES = ("input", "expected", "id", "split", "group")
SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}


def read_tasks(path: Path, config: TasksConfig) -> list[Task]:
    layout = _Layout(config)
    tasks = layout.tasks(iter_rows(path, columns=layout.columns), str(path))
    return attach_files(tasks, config, path.absolute().parent)


def tasks_from_rows(
    rows: Iterable[Mapping[str, Any]], config: TasksConfig, source: str
) -> list[Task]:
    """Tasks from Python objects. `source` names them in messages."""
    layout = _Layout(config)
    places = ((f"{source}, row {number}", row) for number, row in enumerate(rows, 1))
    tasks = layout.tasks(map(_as_json, object_rows(places, layout.columns)), source)
    return attach_files(tasks, config, Path.cwd())


def _as_json(row: Row) -> Row:
    try:
        return Row(row.where, to_jsonable_python(row.values))
    except (PydanticSerializationError, ValueError) as error:
        raise InputError(f"{row.where}: {error}. Use values that JSON can hold.") from None


class _Layout:
    """Which columns play which role."""

    def __init__(self, config: TasksConfig) -> None:
        self.mapped: dict[str, str | list[str]] = {str(k): v for k, v in config.columns.items()}
        taken = _flatten(self.mapped.get(role, []) for role in ("input", "expected"))
        self.roles = {role: role for role in ROLES if role not in taken} | self.mapped
        self.columns = _flatten(self.roles.values())
        # These stay among the other columns too, since a grader may want them.
        self.used = set(_flatten(v for r, v in self.roles.items() if r not in ("group", "files")))

    def tasks(self, rows: Iterable[Row], source: str) -> list[Task]:
        present: dict[str, Any] = {}
        tasks, named = [], []
        for row in rows:
            present.update(row.values)
            name = self._label("id", row.values)
            tasks.append(self._task(row, name))
            named.append(bool(name))
        if not tasks:
            raise InputError(f"{source}: holds no tasks. Add rows with an `input`.")
        for role, names in self.mapped.items():
            for name in _flatten([names]):
                if name not in present:
                    raise _no_column(source, role, name, present)
        return _distinct(tasks, named)

    def _task(self, row: Row, name: str | None) -> Task:
        where, values = row
        given = self._value("input", values)
        if is_blank(given):
            for column in _flatten([self.roles.get("input", "input")]):
                if column not in values:
                    raise _no_column(where, "input", column, values)
            raise InputError(f"{where}: the input is empty. Fill it in, or remove the row.")
        expected = self._value("expected", values)
        expected = None if expected == "" or expected != expected else expected
        return Task(
            id=name or _digest(given, expected),
            input=given,
            expected=expected,
            group=self._label("group", values),
            split=read_split(self._label("split", values), where),
            extra={column: value for column, value in values.items() if column not in self.used},
            where=where,
        )

    def _value(self, role: str, values: Mapping[str, Any]) -> Any:
        names = self.roles.get(role, [])
        if isinstance(names, str):
            return values.get(names)
        parts = {name: values.get(name) for name in names}
        return None if all(map(is_blank, parts.values())) else parts

    def _label(self, role: str, values: Mapping[str, Any]) -> str | None:
        value = self._value(role, values)
        if is_blank(value):
            return None
        parts = value.values() if isinstance(value, dict) else [value]
        return "/".join(map(label_text, parts))


def _flatten(names: Iterable[str | list[str]]) -> list[str]:
    return [name for item in names for name in ([item] if isinstance(item, str) else item)]


def _no_column(where: str, role: str, name: str, present: Iterable[str]) -> InputError:
    return InputError(
        f"{where}: no column {name!r} among {list(present)!r:.300}. "
        f'Name the right one under [tasks]: columns = {{ {role} = "..." }}'
    )


def read_split(label: str | None, where: str) -> Split | None:
    if label is None:
        return None
    if split := SPLIT_SPELLINGS.get(loose(label)):
        return split
    raise InputError(f"{where}: the split is {label!r:.60}. Write train, val or test, or nothing.")


def _digest(*parts: object) -> str:
    return text_digest("\0".join(map(as_text, parts)), 6)


def _distinct(tasks: list[Task], named: list[bool]) -> list[Task]:
    """Give each task an id of its own, and count a repeated row once."""
    uses = Counter(task.id for task in tasks)
    firsts: dict[str, Task] = {}
    repeats = []
    for task, has_name in zip(tasks, named, strict=True):
        if not has_name and uses[task.id] > 1 and (task.extra or task.split):
            task = replace(task, id=_digest(task.id, task.split, sorted(task.extra.items())))
        first = firsts.setdefault(task.id, task)
        if first is task:
            continue
        if not _same(task, first):
            raise InputError(
                f"{task.where}: the id {task.id!r:.60} is also that of another task, at "
                f"{first.where}. Give each task its own id, or rename the column to `group`."
            )
        repeats.append(f"{task.where} repeats {first.where}")
    if repeats:
        more = f", and {len(repeats) - 3:,} more" if len(repeats) > 3 else ""
        log.warning(f"Repeated rows count once: {'; '.join(repeats[:3])}{more}.")
    return list(firsts.values())


def _same(one: Task, other: Task) -> bool:
    def content(task: Task) -> str:
        return _digest(task.input, task.expected, task.split, sorted(task.extra.items()))

    return content(one) == content(other)
