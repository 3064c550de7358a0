"""Multiple-choice rows: their choices by letter, and the letter that the answer key means."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from string import ascii_uppercase
from typing import Any, NamedTuple

from pydantic_core import from_json

from metaopt.errors import InputError
from metaopt.records import as_text
from metaopt.tasks.rows import is_blank, label_text, list_in_cell

LABELLED = re.compile(r"(?:^|(?<=\s))\(?([A-Z])[).:]\s*")


class Choices(NamedTuple):
    labels: list[str]  # the file's own, or else letters
    texts: list[str]

    def by_letter(self) -> dict[str, str]:
        return dict(zip(ascii_uppercase, self.texts, strict=False))

    def lines(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in self.by_letter().items())


def read_choices(value: Any) -> Choices:
    """Choices from a list, from an object by label, or from a cell. Raises ValueError."""
    match _parsed(value) if isinstance(value, str) else value:
        case {"label": [*labels], "text": [*texts]} if len(labels) == len(texts):  # ARC
            pass
        case [{"label": _, "text": _}, *_] as items if all(isinstance(i, dict) for i in items):
            labels, texts = [i.get("label") for i in items], [i.get("text") for i in items]
        case {**named}:
            labels, texts = list(named), list(named.values())
            while texts and is_blank(texts[-1]):  # This question has fewer than the table allows.
                del labels[-1], texts[-1]
        case [*texts]:
            labels, texts = list(ascii_uppercase[: len(texts)]), _without_labels(texts)
        case _:
            labels, texts = [], []
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise ValueError(f"the choices should be a list of 2 to 26 texts, not {value!r:.80}")
    return Choices(list(map(label_text, labels)), [as_text(text).strip() for text in texts])


def choices_in(text: str) -> dict[str, str]:
    """The choices that a text lists as `A. ...` or `(A) ...`, by letter."""
    run: list[re.Match[str]] = []
    for found in LABELLED.finditer(text):
        if found[1] == "A":
            run = [found]
        elif run and ord(found[1]) == ord(run[-1][1]) + 1:
            run.append(found)
    ends = [*(found.start() for found in run[1:]), len(text)]
    texts = {f[1]: text[f.end() : end].partition("\n")[0].strip() for f, end in zip(run, ends)}  # noqa: B905
    return texts if len(texts) > 1 else {}


def _parsed(cell: str) -> Any:
    with suppress(ValueError):
        return list_in_cell(cell) if cell.startswith("[") else from_json(cell)
    return choices_in(cell)


def _without_labels(texts: list[Any]) -> list[Any]:
    found = [LABELLED.match(as_text(text)) for text in texts]
    if [label and label[1] for label in found] != list(ascii_uppercase[: len(texts)]):
        return texts
    return [label.string[label.end() :] for label in found if label]


def _by_label(key: str, choices: Choices) -> int:
    labels, key = [label.casefold() for label in choices.labels], key.strip("().").casefold()
    if key in labels:
        return labels.index(key)
    return list(ascii_uppercase).index(key.upper())


# The ways in which an answer key names a choice. Each gives its position, or raises ValueError.
KEYS: dict[str, Callable[[str, Choices], int]] = {
    "label": _by_label,
    "text": lambda key, choices: choices.texts.index(key),
    "index from 0": lambda key, _: int(key.removesuffix(".0")),
    "index from 1": lambda key, _: int(key.removesuffix(".0")) - 1,
}


class Question(NamedTuple):
    where: str
    key: Any
    choices: Choices


def right_letters(questions: Sequence[Question], stated: str | None) -> list[str]:
    """Each question's right letter, by the one way of reading keys that fits all of them."""
    readings = {
        name: [_letter(KEYS[name], question) for question in questions]
        for name in ([stated] if stated else KEYS)
    }
    fitting = {name: letters for name, letters in readings.items() if all(letters)}
    if not fitting:
        name = max(readings, key=lambda name: sum(map(bool, readings[name])))
        where, key, choices = questions[readings[name].index("")]
        raise InputError(
            f"{where}: the expected value {key!r:.60} names none of the {len(choices.texts)}"
            f" choices by its {name}. Give every row's answer in the same way."
        )
    if "label" in fitting or len(set(map(tuple, fitting.values()))) == 1:
        return next(iter(fitting.values()))
    ways = " or ".join(f'"{name}"' for name in fitting)
    raise InputError(
        f"{questions[0].where}: the answers could name their choices in more than one way."
        f" Say which under [tasks]: choice_by = {ways}"
    )


def _letter(position_of: Callable[[str, Choices], int], question: Question) -> str:
    with suppress(ValueError):
        position = position_of(label_text(question.key), question.choices)
        if 0 <= position < len(question.choices.texts):
            return ascii_uppercase[position]
    return ""


def posed(given: Any, choices: Choices) -> Any:
    """An input that shows the choices too."""
    if isinstance(given, Mapping):
        return {**given, "choices": choices.by_letter()}
    return f"{as_text(given).rstrip()}\n{choices.lines()}"
