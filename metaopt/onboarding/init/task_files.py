"""The likely task file, and the [tasks] and [fitness] tables that read it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from metaopt.config import TasksConfig
from metaopt.errors import InputError
from metaopt.fitness.assertions import Promptfoo
from metaopt.formatting import few
from metaopt.onboarding.init.draft import Draft, Tables
from metaopt.onboarding.init.start import Start
from metaopt.onboarding.init.task_columns import (
    KNOWN,
    Columns,
    answers_of,
    cells,
    guess_columns,
    leaf,
    only_field,
)
from metaopt.onboarding.init.task_fitness import guess_fitness
from metaopt.records import SPLITS
from metaopt.tasks import iter_rows, read_tasks
from metaopt.tasks.columns import ROLES, SPLIT_SPELLINGS
from metaopt.tasks.conversations import is_conversation
from metaopt.tasks.files import is_document
from metaopt.tasks.nested import paths_in
from metaopt.tasks.promptfoo import ASSERTIONS, holds_tests, promptfoo_rows

LIKELY_NAME = re.compile("task|eval|test|train|dev|val|bench|gold|data|case|question|sample", re.I)
UNLIKELY_NAME = re.compile("example|shot|demo|result|prediction|output|cache|log", re.I)
NEVER = re.compile(r"(^|[.-])(package|lock|tsconfig|jsconfig|composer)[.-]|^[.~]")
# What a repo's own tests feed to its code is not its tasks.
FIXTURE = re.compile(r"(?i)(^|[/_.-])(fixtures?|mocks?|cassettes?|snapshots?|testdata)([/_.-]|$)")
NAMED_AS_TASKS = re.compile(r"(?i)task(?!.*\.ya?ml)|(eval|test|train|sample).*\.(jsonl|csv)")
IN_TESTS = re.compile(r"(^|/)(tests?|__tests__|spec)/")
MOST_OPENED, ROWS_READ, FEWEST_ROWS = 30, 200, 3


class TaskTable(NamedTuple):
    path: Path
    rows: list[dict[str, Any]]
    columns: Columns
    score: int

    @property
    def offered(self) -> dict[str, str]:
        """The columns that an agent may see, by the name of a parameter that would take each."""
        hidden = (self.columns.expected or "").partition(".")[0]
        if any(name.startswith(f"{hidden}.") for name in self.columns.input):
            hidden = self.columns.expected or ""  # One object holds both.
        paths = [
            path
            for path in paths_in(self.rows[0])
            if not f"{path}.".startswith((f"{hidden}.", f"{self.columns.expected}."))
        ]
        offered = {leaf(path): path for path in sorted(paths, key=lambda p: -p.count("."))}
        if self.columns.is_chat:
            return {"messages": self.columns.input[0]} | offered
        return {name: path for name, path in offered.items() if name != "messages"}


def read_tables(paths: Iterable[tuple[Path, str]]) -> list[TaskTable]:
    """The beginnings of the files that may hold tasks, the likeliest first.

    Each path comes with its name inside its repo.
    """
    files = {
        path: name for path, name in paths if not (NEVER.search(path.name) or FIXTURE.search(name))
    }
    likeliest = sorted(files, key=lambda path: -_name_score(path))[:MOST_OPENED]
    tables = [table for path in likeliest if (table := _read(path, files[path]))]
    return sorted(tables, key=lambda table: (-table.score, -table.path.stat().st_size))


def guess_tasks(tables: list[TaskTable], start: Start | None, folder: Path, draft: Draft) -> Tables:
    """Guesses [tasks] and [fitness]."""
    if not tables:
        draft.to_do.append(
            'Write tasks.jsonl, one {"input": ..., "expected": ...} a line, or point tasks.file at'
            " a JSON, CSV, TSV, YAML, xlsx or Parquet file. About 200 tasks make a good start."
        )
        return {"tasks": {"file": "tasks.jsonl"}, "fitness": {"kind": "exact"}}
    best = tables[0]
    chosen = _split_files(best, tables) or {"file": best.path}
    names = {key: os.path.relpath(path, folder) for key, path in chosen.items()}
    others = [os.path.relpath(t.path, folder) for t in tables if t.path not in chosen.values()]
    roles = _roles(best, start)
    draft.found["Tasks"] = f"{', '.join(names.values())}: {_described(best, roles)}" + (
        f". Passed over: {few(others)}" if others else ""
    )
    columns = {role: name for role, name in roles.items() if name != role or role not in ROLES}
    if "messages" in roles and "input" in roles:
        columns["input"] = roles["input"]
    fitness = _fitness(best, draft)
    if fitness["kind"] in ("choice", "promptfoo") or not best.rows[0]:
        _try_reading(best.path, TasksConfig.model_validate({"columns": columns}), fitness, draft)
    if fitness["kind"] == "promptfoo":
        del columns["expected"]
    return {"tasks": names | ({"columns": columns} if columns else {}), "fitness": fitness}


def _roles(table: TaskTable, start: Start | None) -> dict[str, str | list[str]]:
    """The value of `columns`, which gives the agent its input in the form that it takes."""
    found, takes = table.columns, start.takes if start else "text"
    roles: dict[str, str | list[str]] = {}
    given = found.input[0]
    if takes == "text" and len(found.input) == 1:
        given = only_field(given, table.rows)
    if start and start.inputs:
        roles["input"] = [table.offered[name] for name in start.inputs]
    elif len(found.input) > 1:
        roles["input"] = found.input
    elif any(map(is_conversation, cells(table.rows, given))):
        roles = dict.fromkeys(["messages", "input"] if takes == "data" else ["messages"], given)
    else:
        roles["input"] = given
    others = {"expected": found.expected, "group": found.group}
    roles |= {role: name for role, name in others.items() if name}
    if found.choices:
        roles["choices"] = found.choices if found.choices[1:] else found.choices[0]
    return roles


def _described(table: TaskTable, roles: dict[str, str | list[str]]) -> str:
    named = {role: [name] if isinstance(name, str) else name for role, name in roles.items()}
    said = f"`{'` with `'.join(named.get('input') or named['messages'])}` is the input"
    if "choices" in named:
        said += f", `{'`, `'.join(named['choices'])}` the choices"
    if "expected" in named:
        said += f", `{roles['expected']}` the expected answer"
    elif table.columns.is_chat and answers_of(table.rows, table.columns):
        said += ", and its last turn the expected answer"
    used = {
        *ROLES,
        *(n for names in named.values() for name in names for n in (name, name.split(".")[0])),
    }
    unused = [name for name in table.rows[0] if name not in used]
    return said + (f"; the agent will not see {few(unused)}" if unused else "")


def _fitness(table: TaskTable, draft: Draft) -> dict[str, Any]:
    found = table.columns
    if found.expected == ASSERTIONS:
        draft.found["Fitness"] = "promptfoo, so each test's assertions decide"
        return {"kind": "promptfoo"}
    if found.choices:
        draft.found["Fitness"] = "choice, which takes the right choice's letter or its text"
        return {"kind": "choice"}
    if not (answers := answers_of(table.rows, found)) and table.rows[0]:
        draft.to_do.append(
            f"No column of {table.path.name} is named as its answers. Name one under [tasks], as in"
            ' columns = { expected = "..." }, or set fitness.kind to "judge" and give a rubric.'
        )
    elif not found.is_named and not found.is_chat:
        draft.to_do.append("Check tasks.columns: their names did not say which column is which.")
    inputs = cells(table.rows, found.input[-1])
    return guess_fitness(found.expected or "", answers, inputs, draft)


def _try_reading(path: Path, config: TasksConfig, fitness: dict[str, Any], draft: Draft) -> None:
    """Says now what `check` would refuse, such as an assertion that is not supported."""
    try:
        if fitness["kind"] != "promptfoo":
            read_tasks(path, config)
            return
        for task in (promptfoo := Promptfoo()).read_tasks(path, config):
            promptfoo.check_task(task)
    except InputError as error:
        draft.to_do.append(str(error))


def _name_score(path: Path) -> int:
    likely = LIKELY_NAME.search(f"{path.parent.name}/{path.stem}") or "promptfoo" in path.name
    return (1 if likely else 0) - (2 if UNLIKELY_NAME.search(path.stem) else 0)


def _read(path: Path, name: str) -> TaskTable | None:
    try:
        if holds_tests(path):
            return _read_tests(path)
        rows = [row.values for row in islice(iter_rows(path, columns=KNOWN), ROWS_READ)]
    except InputError:
        # A file that is named as tasks is kept, to say what is wrong with it.
        is_kept = NAMED_AS_TASKS.search(path.name) and not IN_TESTS.search(name)
        return TaskTable(path, [{}], Columns(["input"], "expected"), -9) if is_kept else None
    if len(rows) < FEWEST_ROWS or not (columns := guess_columns(rows)):
        return None
    is_whole = columns.is_named or bool(columns.is_chat and answers_of(rows, columns))
    is_in_tests = bool(IN_TESTS.search(name))
    if is_in_tests and not (is_whole and LIKELY_NAME.search(path.stem)):
        return None
    named = sum(leaf(name or "") in KNOWN for name in (columns.input[-1], columns.expected))
    score = _name_score(path) + (4 if is_whole else 2 * named) - is_in_tests
    return TaskTable(path, rows, columns, score) if score > 0 else None


def _read_tests(path: Path) -> TaskTable:
    """promptfoo's tests. Its config goes before the files that it names, for its `defaultTest`."""
    score = 5 + ("promptfooconfig" in path.name and is_document(path))
    try:
        rows = [row.values for row in islice(promptfoo_rows(path), ROWS_READ)] or [{}]
    except InputError:
        rows = [{}]
    names = list(dict.fromkeys(name for row in rows for name in row if name != ASSERTIONS))
    return TaskTable(path, rows, Columns(names or ["input"], ASSERTIONS), score)


def _split_files(best: TaskTable, tables: Sequence[TaskTable]) -> dict[str, Path]:
    """Files side by side that are named for train and for another split."""
    found: dict[str, Path] = {
        SPLIT_SPELLINGS[word]: table.path
        for table in tables
        if table.path.parent == best.path.parent and table.columns.input == best.columns.input
        for word in re.findall("[a-z]+", table.path.stem.lower())
        if word in SPLIT_SPELLINGS
    }
    distinct = len(set(found.values())) == len(found) > 1
    usable = distinct and "train" in found and best.path in found.values()
    return {split: found[split] for split in SPLITS if split in found} if usable else {}
