"""Which of a table's columns hold the input and the answer. A name must say so: none is made up."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from metaopt.records import as_text
from metaopt.tasks.choices import read_choices
from metaopt.tasks.columns import ROLES
from metaopt.tasks.conversations import is_conversation, read_conversation
from metaopt.tasks.nested import MISSING, as_data, paths_in, value_at
from metaopt.tasks.rows import is_blank, loose

INPUTS = (
    *("input", "inputs", "question", "query", "prompt", "problem", "instruction", "request"),
    *("user_input", "messages", "text", "message", "ticket", "sentence", "review", "body"),
    *("content", "task", "stem", "q"),
)
ANSWERS = (
    *("expected", "expected_output", "expected_answer", "expected_response", "correct_answer"),
    *("ground_truth", "gold", "ideal", "reference", "final_answer", "target", "answer", "answers"),
    *("answer_key", "answer_index", "references", "targets", "label", "output", "outputs"),
    *("reference_outputs", "expectations", "category", "class", "intent", "sentiment", "solution"),
    *("response", "completion", "a"),
)
CHOICES = ("choices", "options", "endings")
KNOWN = (*INPUTS, *ANSWERS, *CHOICES, "id", "split", "group")
# Exports wrap a task's fields in these.
WRAPPERS = ("inputs", "outputs", "reference_outputs", "expectations", "expected_output")
# These describe a row, and never answer it.
ASIDE = re.compile(
    r"(?i)(notes?|comments?|remarks?|source|author|owner|date|role|name|title|type|url|tags?"
    r"|time(stamp)?|model|user|status|meta(data)?|description|language|\w+[_ ](id|at))([._ ].*)?"
)
ONE_CHOICE = re.compile(r"(?:option|choice|op|ending)?([a-j])|(?:option|choice|ending)(\d)")

Rows = Sequence[Mapping[str, Any]]


@dataclass
class Columns:
    """Names or paths. Where `input` has several, the agent is given an object."""

    input: list[str] = field(default_factory=list)
    expected: str | None = None
    choices: list[str] = field(default_factory=list)
    is_chat: bool = False  # The input lists messages.
    group: str | None = None
    is_named: bool = True  # False: a column was taken only because no other was left.


def cells(rows: Rows, name: str) -> list[Any]:
    """A column's values that are not blank."""
    found = (row[name] if name in row else value_at(row, name.split(".")) for row in rows)
    return [value for value in found if value is not MISSING and not is_blank(value)]


def guess_columns(rows: Rows) -> Columns | None:
    """None if no column is an input."""
    first = {name: value for row in reversed(rows) for name, value in row.items()}
    first = {name: first[name] for name in {**rows[0], **first}}
    if {"role", "content"} <= first.keys():  # The rows are the turns of one conversation.
        return None
    paths = [path for path in paths_in(first) if not ASIDE.fullmatch(path)]
    choices = _choices(paths, rows)
    paths = [path for path in paths if path not in choices]
    given = _named(paths, INPUTS)
    paths = [p for p in paths if not given or (p != given and not p.startswith(f"{given}."))]
    expected = _named(paths, ANSWERS, "correct")
    found = Columns(choices=choices, is_named=bool(given and expected))
    rest = [path for path in paths if path in first and path not in (*ROLES, expected)]
    if not given and rest and (expected or len(rest) == 2):
        given = max(rest, key=lambda name: sum(len(as_text(cell)) for cell in cells(rows, name)))
        rest.remove(given)
    if not given:
        return None
    found.is_chat = any(map(is_conversation, cells(rows, given)))
    if not expected and len(rest) == 1 and not found.is_chat:
        expected = rest[0]
    found.input, found.expected = [given], expected and _answer_inside(expected, rows)
    _complete(found, first, rows)
    return found


def answers_of(rows: Rows, columns: Columns) -> list[Any]:
    if columns.expected:
        return cells(rows, columns.expected)
    talks = filter(is_conversation, cells(rows, columns.input[0]))
    try:
        return [reply for talk in talks if (reply := read_conversation(talk).reply)]
    except ValueError:
        return []


def leaf(path: str) -> str:
    return path.rpartition(".")[2]


def _named(paths: Sequence[str], names: Sequence[str], *more_words: str) -> str | None:
    """The column with the earliest of `names`, or else one with a word of them: "Correct Reply"."""
    if exact := next((name for name in names if name in paths), None):
        return exact
    by_leaf = {loose(leaf(path)): path for path in reversed(paths)}
    if inner := next(
        (by_leaf[loose(n)] for n in names if len(n) > 1 and loose(n) in by_leaf), None
    ):
        return inner
    held = {path: re.findall("[a-z]{2,}", path.lower()) for path in paths}
    return next((p for word in (*more_words, *names) for p in paths if word in held[p]), None)


def _fields(name: str, rows: Rows) -> list[str]:
    """The keys of the objects in a column, or none if it holds anything else."""
    values = list(map(as_data, cells(rows, name)))
    if not all(isinstance(value, dict) for value in values):
        return []
    return list(dict.fromkeys(key for value in values for key in value))


def _answer_inside(name: str, rows: Rows) -> str:
    """The answer's own field, where the column holds more than the answer."""
    if name == "answers" and len(cells(rows, "answers.text")) == len(cells(rows, name)):
        return "answers.text"  # SQuAD
    fields = _fields(name, rows)
    if name == "answer" and "aliases" in fields:  # TriviaQA
        return "answer.aliases"
    if name not in WRAPPERS:  # Any other object is the answer, unless it says that it holds one.
        return next((f"{name}.{key}" for key in ANSWERS if key in fields and "answer" in key), name)
    named = [key for key in fields if key in ANSWERS[: ANSWERS.index("label")]]
    inner = fields if len(fields) == 1 else named[:1]
    return f"{name}.{inner[0]}" if inner else name


def _choices(paths: Sequence[str], rows: Rows) -> list[str]:
    for path in (path for path in paths if leaf(path) in CHOICES):
        try:
            if list(map(read_choices, cells(rows, path))):
                return [path]
        except ValueError:
            continue
    labels = {p: found[1] or found[2] for p in paths if (found := ONE_CHOICE.fullmatch(loose(p)))}
    order = "".join(sorted(labels.values()))
    is_a_series = len(order) > 2 and ("abcdefghij".startswith(order) or order in "0123456789")
    return sorted(labels, key=labels.__getitem__) if is_a_series else []


def _complete(found: Columns, first: Mapping[str, Any], rows: Rows) -> None:
    """Adds the columns without which the question could not be answered."""
    [given] = found.input
    if found.choices and found.choices[0].startswith(f"{given}."):  # CommonsenseQA
        inner = [f"{given}.{key}" for key in _fields(given, rows)]
        found.input = [_named(inner, INPUTS) or given]
    if given == "input" and "instruction" in first:  # Alpaca
        found.input.insert(0, "instruction")
    passages = ("context", "passage") if found.expected == "answers.text" else ("passage",)
    if passage := next((name for name in passages if name in first and name != given), None):
        found.input.insert(0, passage)
        found.group = None if "group" in first else passage
    if not found.expected:
        found.choices = []


def only_field(name: str, rows: Rows) -> str:
    """The path of the one text in a column of objects, or else the column."""
    fields = _fields(name, rows)
    inner = f"{name}.{fields[0]}" if len(fields) == 1 else name
    is_text = all(isinstance(cell, str) or is_conversation(cell) for cell in cells(rows, inner))
    return inner if is_text else name
