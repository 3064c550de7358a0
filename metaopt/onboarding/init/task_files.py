"""The likely task file, its columns, and a fitness that suits its answers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from metaopt.errors import InputError
from metaopt.fitness.stated import expected_number
from metaopt.fitness.structures import parse_json
from metaopt.formatting import few
from metaopt.onboarding.init.draft import Draft, Tables
from metaopt.records import SPLITS, as_text
from metaopt.tasks import iter_rows
from metaopt.tasks.columns import ROLES, SPLIT_SPELLINGS
from metaopt.tasks.rows import is_blank

INPUTS = (
    *("input", "inputs", "question", "query", "prompt", "problem", "instruction", "request"),
    *("text", "message", "ticket", "sentence", "review", "body", "content", "task", "q"),
)
ANSWERS = (
    *("expected", "expected_output", "expected_answer", "ground_truth", "gold", "ideal"),
    *("reference", "target", "answer", "label", "output", "category", "class", "intent"),
    *("sentiment", "solution", "response", "completion", "a"),
)
LIKELY_NAME = re.compile("task|eval|test|train|dev|val|bench|gold|data|case|question", re.I)
UNLIKELY_NAME = re.compile("example|shot|demo|result|prediction|output|cache|log", re.I)
ASIDE = re.compile(r"^(notes?|comments?|remarks?|source|author|date)$", re.I)
NEVER = re.compile(r"(^|[.-])(package|lock|tsconfig|jsconfig|composer)[.-]|^[.~]")
MOST_OPENED, ROWS_READ, FEWEST_ROWS = 30, 200, 3
MOST_LABELS, LONGEST_EXACT = 30, 80


class TaskTable(NamedTuple):
    path: Path
    rows: list[dict[str, Any]]
    input: str
    expected: str | None
    score: int

    @property
    def offered(self) -> set[str]:
        """The columns that an agent may see."""
        return set(self.rows[0]) - {self.expected or ""}


def read_tables(paths: Iterable[Path]) -> list[TaskTable]:
    """The beginnings of the files that may hold tasks, the likeliest first."""
    files = [path for path in paths if not NEVER.search(path.name)]
    files.sort(key=lambda path: -_name_score(path))
    tables = [table for path in files[:MOST_OPENED] if (table := _read(path))]
    return sorted(tables, key=lambda table: (-table.score, -table.path.stat().st_size))


def guess_tasks(
    tables: list[TaskTable], inputs: Sequence[str], folder: Path, draft: Draft
) -> Tables:
    """Guesses [tasks] and [fitness]. `inputs` are the agent's columns, if it takes several."""
    if not tables:
        draft.to_do.append(
            'Write tasks.jsonl, one {"input": ..., "expected": ...} a line, or point tasks.file at'
            " a JSON, CSV, TSV, xlsx or Parquet file. About 200 tasks make a good start."
        )
        return {"tasks": {"file": "tasks.jsonl"}, "fitness": {"kind": "exact"}}
    best = tables[0]
    given = list(inputs) or [best.input]
    chosen = _split_files(best, tables) or {"file": best.path}
    names = {key: os.path.relpath(path, folder) for key, path in chosen.items()}
    others = [os.path.relpath(t.path, folder) for t in tables if t.path not in chosen.values()]
    unused = [name for name in best.rows[0] if name not in (*ROLES, *given, best.expected)]
    draft.found["Tasks"] = (
        f"{', '.join(names.values())}: `{'` with `'.join(given)}` is the input"
        + (f", `{best.expected}` the expected answer" if best.expected else "")
        + (f"; the agent will not see {few(unused)}" if unused else "")
        + (f". Passed over: {few(others)}" if others else "")
    )
    roles = {"input": given if inputs else best.input, "expected": best.expected}
    columns = {role: name for role, name in roles.items() if name not in (role, None)}
    answers = [row[best.expected] for row in best.rows if best.expected in row]
    return {
        "tasks": names | ({"columns": columns} if columns else {}),
        "fitness": _guess_fitness([answer for answer in answers if not is_blank(answer)], draft),
    }


def _name_score(path: Path) -> int:
    likely = LIKELY_NAME.search(f"{path.parent.name}/{path.stem}")
    return (1 if likely else 0) - (2 if UNLIKELY_NAME.search(path.stem) else 0)


def _read(path: Path) -> TaskTable | None:
    try:
        found = iter_rows(path, columns=(*INPUTS, *ANSWERS, "id", "split", "group"))
        rows = [row.values for row in islice(found, ROWS_READ)]
    except InputError:
        # A file that is named as tasks is kept, so that `check` can say what is wrong with it.
        return TaskTable(path, [{}], "input", "expected", -9) if "task" in path.stem else None
    if len(rows) < FEWEST_ROWS:
        return None
    given, expected = (
        next((n for n in names if n in rows[0]), None) for names in (INPUTS, ANSWERS)
    )
    score = _name_score(path) + (2 if given else 0) + (2 if expected else 0)
    if score <= 0:
        return None
    rest = [name for name in rows[0] if name not in (*ROLES, given, expected)]
    if not expected and (given or len(rest) > 1):
        expected = _with_a_word(rest, ("correct", *ANSWERS, "reply"))
        rest = [name for name in rest if name != expected]
    if not given and rest:
        given = max(rest, key=lambda name: sum(len(as_text(row.get(name))) for row in rows))
        rest.remove(given)
    expected = expected or next((name for name in reversed(rest) if not ASIDE.search(name)), None)
    return TaskTable(path, rows, given, expected, score) if given else None


def _with_a_word(columns: list[str], words: Sequence[str]) -> str | None:
    """The column whose name holds a word, as "Correct Reply" does. Earlier words go first."""
    held = {name: re.findall("[a-z]{2,}", name.lower()) for name in columns}
    return next((name for word in words for name in columns if word in held[name]), None)


def _split_files(best: TaskTable, tables: list[TaskTable]) -> dict[str, Path]:
    """Files side by side that are named for train and for another split."""
    found: dict[str, Path] = {
        SPLIT_SPELLINGS[word]: table.path
        for table in tables
        if table.path.parent == best.path.parent and table.input == best.input
        for word in re.findall("[a-z]+", table.path.stem.lower())
        if word in SPLIT_SPELLINGS
    }
    distinct = len(set(found.values())) == len(found) > 1
    usable = distinct and "train" in found and best.path in found.values()
    return {split: found[split] for split in SPLITS if split in found} if usable else {}


def _guess_fitness(answers: list[Any], draft: Draft) -> dict[str, Any]:
    texts = [as_text(answer).strip() for answer in answers]
    if not texts:
        return {"kind": "exact"}
    if all(map(_is_number, texts)):
        draft.found["Fitness"] = "numeric, since the expected answers are numbers"
        return {"kind": "numeric"}
    if all(map(_is_structure, texts)):
        draft.found["Fitness"] = "json, since the expected answers are objects or lists"
        return {"kind": "json"}
    labels = sorted(set(texts))
    if median(map(len, texts)) > LONGEST_EXACT:
        draft.to_do.append(
            "The expected answers are long, so few answers will equal them. Write a grader, and"
            ' set fitness.kind to "python" or "command".'
        )
    elif len(labels) <= min(MOST_LABELS, len(texts) / 2):
        draft.found["Fitness"] = f"exact in any letter case, for the labels {few(labels)}"
        return {"kind": "exact", "ignore_case": True}
    else:
        draft.found["Fitness"] = "exact, since the expected answers are short"
    return {"kind": "exact"}


def _is_number(text: str) -> bool:
    """Whether an answer is a number. A leading zero marks a code, such as 007."""
    number = expected_number(text)
    return bool(number and number.unit in ("", "%") and not re.match(r"0\d", text))


def _is_structure(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(parse_json(text), dict | list)
    return False
