"""The fitness kinds that compare an answer with the task's expected value."""

from __future__ import annotations

import asyncio
import unicodedata
from abc import abstractmethod
from collections import deque
from contextlib import suppress
from itertools import takewhile
from typing import Annotated, Any, ClassVar

import regex
from pydantic import AfterValidator, PositiveInt

from metaopt.config import Section
from metaopt.errors import InputError
from metaopt.fitness.base import Case
from metaopt.fitness.quoting import quote
from metaopt.fitness.reading.choices import choice_in
from metaopt.fitness.reading.marks import Unsure
from metaopt.fitness.reading.phrases import content_words, phrase_pattern, word_f1
from metaopt.fitness.structures import JsonComparison, json_in, parse_json
from metaopt.fitness.system import FitnessSystem
from metaopt.reasoning import has_reasoning_tag
from metaopt.records import Grade, Rollout, Task, as_text
from metaopt.tasks.rows import is_blank, list_in_cell
from metaopt.tasks.splits import place

REGEX_SECONDS = 2.0
PASS = Grade(True, 1.0, "Correct.")
USUAL_LETTERS = dict.fromkeys("ABCDEFGHIJ", "")  # of a task whose choices are not known
NO_ANSWER = ("unanswerable", "no answer", "")  # right where the list of answers is empty


def fail(feedback: str, score: float = 0.0) -> Grade:
    return Grade(False, min(score, 0.99), feedback)


def valid_pattern(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{quote(pattern)} is not a regular expression: {error}") from None
    return pattern


class MatchOptions(Section, frozen=True):
    extract: Annotated[str, AfterValidator(valid_pattern)] | None = None
    max_length: PositiveInt | None = None  # characters, after `extract`
    any_of: bool = False  # `expected` lists answers, and any one of them passes.


class TextOptions(MatchOptions, frozen=True):
    ignore_case: bool = False


class Matching(FitnessSystem):
    Options: ClassVar[type[Section]] = MatchOptions

    @abstractmethod
    def target(self, expected: Any, task: Task) -> Any:
        """Prepare an expected value for `compare`. Raises ValueError for an unusable one."""

    @abstractmethod
    def compare(self, answer: str, target: Any) -> Grade: ...

    def check_task(self, task: Task) -> None:
        self._targets_of(task)

    async def grade(self, case: Case) -> Grade:
        # In a thread, since a long answer or a slow pattern would stall every other rollout.
        return await asyncio.to_thread(self._grade, case.answer, self._targets_of(case.task))

    def keeps_reasoning(self, task: Task) -> bool:
        return has_reasoning_tag(self.options.extract or "") or super().keeps_reasoning(task)

    def score_stands(self, task: Task, rollout: Rollout, version: int) -> bool:
        [answer] = self.answers_in(task, rollout.answers)
        if answer.is_unfinished:
            return not rollout.score
        grade = self._grade(answer.text, self._targets_of(task))
        return (grade.passed, grade.score) == (rollout.passed, rollout.score)

    def describe(self) -> str:
        rules = [" ".join(super().describe().split())]
        if pattern := self.options.extract:
            rules.append(f"Only the last match of the pattern `{pattern}` counts as the answer.")
        if changed := self.options.model_dump(exclude_defaults=True, exclude={"extract"}):
            rules.append(f"Settings: {as_text(changed)}.")
        return " ".join(rules)

    def worked_example(self, task: Task) -> tuple[str, str] | None:
        """The expected value is an example only if it would pass as the answer."""
        if task.expected is None:
            return None
        answer = as_text(self._accepted(task.expected)[0])
        passes = self._grade(answer, self._targets_of(task)).passed
        return (self.inputs(task)[0], answer) if passes else None

    def _targets_of(self, task: Task) -> list[Any]:
        if is_blank(task.expected):
            others = f" Its other columns are {list(task.extra)!r:.200}." if task.extra else ""
            raise InputError(
                f"{place(task)}: no expected value.{others} Fill it in, or name its column under "
                '[tasks]: columns = { expected = "..." }'
            )
        try:
            return [self.target(answer, task) for answer in self._accepted(task.expected)]
        except ValueError as error:
            is_listed = isinstance(task.expected, list) and not self.options.any_of
            hint = " To accept any one of a list, set any_of = true." if is_listed else ""
            raise InputError(f"{place(task)}: the expected value {error}{hint}") from None

    def _accepted(self, expected: Any) -> list[Any]:
        if not self.options.any_of:
            return [expected]
        if not (answers := [answer for answer in _listed(expected) if not is_blank(answer)]):
            raise ValueError("lists no answer.")
        return list({as_text(answer): answer for answer in answers}.values())

    def _grade(self, answer: str, targets: list[Any]) -> Grade:
        answer = answer.encode(errors="replace").decode().replace("\r\n", "\n").strip()
        try:
            if pattern := self.options.extract:
                last = deque(regex.finditer(pattern, answer, timeout=REGEX_SECONDS), maxlen=1)
                if not last:
                    return fail(f"Nothing in the answer matches `{pattern}`: {quote(answer)}")
                answer = next((g for g in last[0].groups() if g is not None), last[0][0]).strip()
            if (limit := self.options.max_length) and len(answer) > limit:
                return fail(f"The answer is longer than {limit:,} characters: {quote(answer)}")
            best = max((self.compare(answer, t) for t in targets), key=lambda grade: grade.score)
            if best.passed or len(targets) == 1:
                return best
            return fail(f"None of {len(targets)} right answers fits. {best.feedback}", best.score)
        except (TimeoutError, MemoryError):
            return fail(f"The answer took too long to match. Make it shorter: {quote(answer)}")

    def _plain(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text.replace("\r\n", "\n")).strip()
        return text.casefold() if self.options.ignore_case else text


def _listed(expected: Any) -> list[Any]:
    """The items of a list, which may be in a CSV cell, or else the value alone."""
    if isinstance(expected, str) and expected.startswith("["):
        with suppress(ValueError):
            expected = list_in_cell(expected)
    return expected if isinstance(expected, list) else [expected]


class ExactOptions(TextOptions, frozen=True):
    normalize: bool = False  # Case, punctuation and articles do not count, as in SQuAD.


class Exact(Matching):
    """The answer passes when it equals the expected text, apart from white space at its ends."""

    Options = ExactOptions

    def target(self, expected: Any, task: Task) -> Any:
        return expected

    def _accepted(self, expected: Any) -> list[Any]:
        if self.options.any_of and not _listed(expected):
            return list(NO_ANSWER)
        return super()._accepted(expected)

    def compare(self, answer: str, target: Any) -> Grade:
        given, wanted = self._plain(answer), self._plain(as_text(target))
        if given == wanted:
            return PASS
        if isinstance(target, bool) and given.lower() == wanted:
            return PASS
        if isinstance(target, list | dict | float):  # a typed value has no one spelling
            with suppress(ValueError):
                if not JsonComparison(target, parse_json(answer)).faults:
                    return PASS
        score = 0.0
        if self.options.normalize:
            words, wanted_words = content_words(given), content_words(wanted)
            if words == wanted_words:
                return PASS
            score = word_f1(words, wanted_words)
        feedback = f"Expected {quote(as_text(target))}, got {quote(answer)}.{_hint(given, wanted)}"
        return fail(feedback, score)


def _hint(given: str, wanted: str) -> str:
    if given.casefold() == wanted.casefold():
        return " Only the letter case differs."
    if "".join(given.split()) == "".join(wanted.split()):
        return " Only the spacing differs."
    if wanted in given:
        return " The expected text is there, but the answer must hold nothing else."
    same = sum(takewhile(bool, map(str.__eq__, given, wanted)))
    if same > 60:
        return (
            f" After {same:,} equal characters, {quote(wanted[same : same + 60])} should follow, "
            f"not {quote(given[same : same + 60])}."
        )
    return ""


class Contains(Matching):
    """The answer passes when it holds the expected text, or each of a list of texts, and not
    merely as part of a longer word or number. A lone capital must be the letter that it chooses."""

    Options = TextOptions

    def target(self, expected: Any, task: Task) -> list[str]:
        is_listed = isinstance(expected, list) or as_text(expected).startswith(('["', "['"))
        parts = list(map(as_text, _listed(expected) if is_listed else [expected]))
        if not parts or any(map(is_blank, parts)):
            raise ValueError("has an empty text, which every answer holds. Remove it.")
        return parts

    def compare(self, answer: str, target: list[str]) -> Grade:
        if len(target) == 1 and (letter := target[0].strip()) in USUAL_LETTERS:
            return _compare_letter(answer, letter)
        text = self._plain(answer)
        missing = [part for part in target if not _holds(text, self._plain(part))]
        if not missing:
            return PASS
        lacks = ", ".join(map(quote, missing[:3])) + (" and more" if len(missing) > 3 else "")
        return fail(f"The answer lacks {lacks}: {quote(answer)}", 1 - len(missing) / len(target))


def _compare_letter(answer: str, letter: str) -> Grade:
    """Most sentences hold an "A" or an "I", and most reasoning holds every letter."""
    try:
        chosen = choice_in(answer, USUAL_LETTERS)
    except Unsure as doubt:
        return fail(f"Expected {letter}, but the answer {doubt}: {quote(answer)}")
    return PASS if chosen == letter else fail(f"Expected {letter}, got {chosen}: {quote(answer)}")


def _holds(text: str, part: str) -> bool:
    return part in text and bool(regex.search(phrase_pattern(part), text, timeout=REGEX_SECONDS))


class Regex(Matching):
    """The expected value is a regular expression, and the answer passes when it holds a match."""

    Options = TextOptions

    def target(self, expected: Any, task: Task) -> str:
        if isinstance(expected, list | dict):
            raise ValueError("should be one pattern. Join alternatives with |.")
        return valid_pattern(as_text(expected))

    def compare(self, answer: str, target: str) -> Grade:
        flags = regex.IGNORECASE if self.options.ignore_case else 0
        if regex.search(target, answer, flags, timeout=REGEX_SECONDS):
            return PASS
        return fail(f"Nothing in the answer matches the pattern {quote(target)}: {quote(answer)}")

    def worked_example(self, task: Task) -> None:
        """A pattern is not an answer."""


class JsonOptions(MatchOptions, frozen=True):
    extra_keys: bool = False
    ignore_order: bool = False


class Json(Matching):
    """The answer passes when it is one JSON value, bare or in one code fence, that equals the
    expected one. Types count, and the order of keys does not."""

    Options = JsonOptions

    def target(self, expected: Any, task: Task) -> Any:
        text = as_text(expected)
        try:
            return parse_json(text)
        except ValueError as error:
            raise ValueError(
                f"{quote(text)} is not valid JSON: {error}. Text inside JSON needs double quotes."
            ) from None

    def compare(self, answer: str, target: Any) -> Grade:
        try:
            given = json_in(answer)
        except ValueError as error:
            return fail(f"The answer is not one JSON value ({error}): {quote(answer)}")
        found = JsonComparison(target, given, self.options.extra_keys, self.options.ignore_order)
        return fail(found.summary(), found.score) if found.faults else PASS
