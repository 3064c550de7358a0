"""The `choice` kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from metaopt.fitness.matching import PASS, USUAL_LETTERS, Matching, fail
from metaopt.fitness.quoting import quote
from metaopt.fitness.reading.choices import choice_in
from metaopt.fitness.reading.marks import Unsure
from metaopt.records import Grade, Task, as_text, leaves
from metaopt.tasks.choices import LABELLED, choices_in

NAME_THEM = 'Name the column of choices under [tasks]: columns = { choices = "..." }'


class Key(NamedTuple):
    letter: str
    choices: Mapping[str, str]


class Choice(Matching):
    """The answer passes when it commits to the right choice, by its letter or by its text. A reply
    that discusses several must mark its own, as in `Answer: B`."""

    def target(self, expected: Any, task: Task) -> Key:
        choices, text = _choices_of(task), as_text(expected).strip()
        named = [letter for letter, own in choices.items() if own == text]
        letter = found[1] if (found := LABELLED.match(text)) else text.strip("()").upper()
        if letter not in choices and len(named) == 1:
            letter = named[0]
        if letter in USUAL_LETTERS and letter not in choices and "choices" not in task.extra:
            choices = USUAL_LETTERS  # The input lists them in some form of its own.
        if letter not in choices:
            raise ValueError(f"{quote(text)} is not the letter of a choice. {NAME_THEM}")
        return Key(letter, choices)

    def compare(self, answer: str, target: Key) -> Grade:
        def shown(letter: str) -> str:
            return f"{letter} {quote(text, 80)}" if (text := target.choices[letter]) else letter

        try:
            chosen = choice_in(answer, target.choices)
        except Unsure as doubt:
            return fail(f"Expected {shown(target.letter)}, but the answer {doubt}: {quote(answer)}")
        if chosen == target.letter:
            return PASS
        return fail(f"Expected {shown(target.letter)}, got {shown(chosen)}.")


def _choices_of(task: Task) -> Mapping[str, str]:
    """Those that `columns.choices` gave, or else those that the input lists."""
    given = task.extra.get("choices")
    if isinstance(given, dict) and "A" in given:
        return {letter: as_text(text) for letter, text in given.items()}
    text = "\n".join(map(as_text, leaves(task.input)))
    unseen = [part for name in ("choices", "options") for part in leaves(task.extra.get(name))]
    if not (listed := choices_in(text)) and not all(as_text(part) in text for part in unseen):
        raise ValueError(f"is one of choices that the agent would not see. {NAME_THEM}")
    return listed or USUAL_LETTERS
