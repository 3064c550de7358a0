"""From rows to tasks: which column is what, and each task's id."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from metaopt.config import TasksConfig
from metaopt.digests import text_digest
from metaopt.errors import InputError
from metaopt.records import Split, Task, as_text
from metaopt.tasks.attachments import attach_files
from metaopt.tasks.choices import Question, posed, read_choices, right_letters
from metaopt.tasks.conversations import read_conversation
from metaopt.tasks.files import iter_rows
from metaopt.tasks.nested import MISSING, paths_in, value_at
from metaopt.tasks.rows import Row, is_blank, label_text, loose, object_rows

log = logging.getLogger(__name__)

ROLES = ("input", "expected", "id", "split", "group")
SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}


def read_tasks(path: Path, config: TasksConfig) -> list[Task]:
    return tasks_in(lambda columns: iter_rows(path, columns=columns), config, path)


def tasks_in(
    read: Callable[[list[str]], Iterable[Row]], config: TasksConfig, path: Path
) -> list[Task]:
    """The tasks of a file, whose rows `read` gives when it is told the columns to look for."""
    layout = _Layout(config)
    return attach_files(
        layout.tasks(read(layout.columns), str(path)), config, path.absolute().parent
    )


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
        if "messages" in self.mapped and self.mapped.get("input") not in (
            None,
            self.mapped["messages"],
        ):
            raise InputError(
                "tasks.columns: `messages` is the input, so `input` can name no other."
            )
        taken = _flatten(self.mapped.get(role, []) for role in ("input", "expected"))
        self.roles = {role: role for role in ROLES if role not in taken} | self.mapped
        self.choice_by = config.choice_by
        self.paths = {
            name: name.split(".") for name in _flatten(self.mapped.values()) if "." in name
        }
        self.nested: set[str] = set()  # the paths that are not the name of a column
        self.columns = [*_flatten(self.roles.values()), *{s[0] for s in self.paths.values()}]
        # These stay among the other columns too, since a grader may want them.
        self.used = set(_flatten(v for r, v in self.roles.items() if r not in ("group", "files")))

    def tasks(self, rows: Iterable[Row], source: str) -> list[Task]:
        present: dict[str, Any] = {}
        tasks, named, questions = [], [], []
        for row in map(self._with_nested, rows) if self.paths else rows:
            present.update(row.values)
            name = self._label("id", row.values)
            tasks.append(self._task(row, name))
            named.append(bool(name))
            if "choices" in self.mapped:
                questions.append(self._question(row))
        if not tasks:
            raise InputError(f"{source}: holds no tasks. Add rows with an `input`.")
        for role, names in self.mapped.items():
            for name in _flatten([names]):
                if name not in present:
                    raise _no_column(source, role, name, present)
        if questions:
            letters = right_letters(questions, self.choice_by)
            tasks = list(map(self._with_choices, tasks, questions, letters, named))
        return _distinct(tasks, named)

    def _with_nested(self, row: Row) -> Row:
        paths = {name: steps for name, steps in self.paths.items() if name not in row.values}
        found = {name: value_at(row.values, steps) for name, steps in paths.items()}
        self.nested |= found.keys()
        return Row(row.where, row.values | {n: v for n, v in found.items() if v is not MISSING})

    def _question(self, row: Row) -> Question:
        self._require("choices", row)
        try:
            choices = read_choices(self._value("choices", row.values))
        except ValueError as error:
            raise InputError(f"{row.where}: {error}.") from None
        self._require("expected", row)
        return Question(row.where, self._value("expected", row.values), choices)

    def _with_choices(self, task: Task, question: Question, letter: str, is_named: bool) -> Task:
        """The input shows the choices, unless it names their column itself."""
        given, (column, *others) = task.input, self._names("choices")
        if not {column, *others} <= set(self._names("input")):
            given = posed(given, question.choices)
        elif not others and isinstance(given, dict) and isinstance(given.get(column), str):
            given = given | {column: question.choices.texts}  # The list was in a CSV cell.
        extra = {**task.extra, "choices": question.choices.by_letter()}
        name = task.id if is_named else _digest(given, letter)
        return replace(task, id=name, input=given, expected=letter, extra=extra)

    def _from_messages(self, row: Row, expected: Any) -> tuple[Any, Any]:
        """The input and the expected value. An input that names the column gets it as a list."""
        self._require("messages", row)
        try:
            talk = read_conversation(self._value("messages", row.values))
        except ValueError as error:
            raise InputError(f"{row.where}: {self.mapped['messages']} {error}.") from None
        given = talk.messages if "input" in self.mapped else talk.text()
        return given, talk.reply if is_blank(expected) else expected

    def _names(self, role: str) -> list[str]:
        return _flatten([self.roles.get(role, role)])

    def _require(self, role: str, row: Row) -> None:
        if missing := [name for name in self._names(role) if name not in row.values]:
            raise _no_column(row.where, role, missing[0], row.values)

    def _task(self, row: Row, name: str | None) -> Task:
        where, values = row
        given, expected = self._value("input", values), self._value("expected", values)
        if "messages" in self.mapped:
            given, expected = self._from_messages(row, expected)
        if is_blank(given):
            self._require("messages" if "messages" in self.mapped else "input", row)
            raise InputError(f"{where}: the input is empty. Fill it in, or remove the row.")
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
        keys = [self.paths[name][-1] if name in self.nested else name for name in names]
        keys = keys if len(set(keys)) == len(keys) else names
        parts = {key: values.get(name) for key, name in zip(keys, names, strict=True)}
        return None if all(map(is_blank, parts.values())) else parts

    def _label(self, role: str, values: Mapping[str, Any]) -> str | None:
        value = self._value(role, values)
        if is_blank(value):
            return None
        parts = value.values() if isinstance(value, dict) else [value]
        return "/".join(map(label_text, parts))


def _flatten(names: Iterable[str | list[str]]) -> list[str]:
    return [name for item in names for name in ([item] if isinstance(item, str) else item)]


def _no_column(where: str, role: str, name: str, present: Mapping[str, Any]) -> InputError:
    return InputError(
        f"{where}: no column {name!r} among {list(paths_in(present))!r:.300}. "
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
