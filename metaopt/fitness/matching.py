"""The fitness kinds that compare an answer with the task's expected value."""

from __future__ import annotations

import asyncio
import unicodedata
from abc import abstractmethod
from collections import deque
from contextlib import suppress
from decimal import Decimal
from itertools import takewhile
from typing import Annotated, Any, ClassVar, Literal

import regex
from pydantic import AfterValidator, NonNegativeFloat, PositiveInt

from metaopt.config import Section
from metaopt.errors import InputError
from metaopt.fitness.base import Case
from metaopt.fitness.numbers import result_in, stated_number
from metaopt.fitness.quoting import quote
from metaopt.fitness.structures import JsonComparison, json_in, parse_json
from metaopt.fitness.system import FitnessSystem
from metaopt.reasoning import has_reasoning_tag
from metaopt.records import Grade, Rollout, Task, as_text
from metaopt.tasks.rows import is_blank
from metaopt.tasks.splits import place

REGEX_SECONDS = 2.0
PASS = Grade(True, 1.0, "Correct.")


def _fail(feedback: str, score: float = 0.0) -> Grade:
    return Grade(False, min(score, 0.99), feedback)


def _valid_pattern(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{quote(pattern)} is not a regular expression: {error}") from None
    return pattern


class MatchOptions(Section, frozen=True):
    extract: Annotated[str, AfterValidator(_valid_pattern)] | None = None
    max_length: PositiveInt | None = None  # characters, after `extract`


class TextOptions(MatchOptions, frozen=True):
    ignore_case: bool = False


class Matching(FitnessSystem):
    Options: ClassVar[type[Section]] = MatchOptions

    @abstractmethod
    def target(self, expected: Any) -> Any:
        """Prepare an expected value for `compare`. Raises ValueError for an unusable one."""

    @abstractmethod
    def compare(self, answer: str, target: Any) -> Grade: ...

    def check_task(self, task: Task) -> None:
        self._target_of(task)

    async def grade(self, case: Case) -> Grade:
        # In a thread, since a long answer or a slow pattern would stall every other rollout.
        return await asyncio.to_thread(self._grade, case.answer, self._target_of(case.task))

    def keeps_reasoning(self, task: Task) -> bool:
        return has_reasoning_tag(self.options.extract or "") or super().keeps_reasoning(task)

    def score_stands(self, task: Task, rollout: Rollout, version: int) -> bool:
        [answer] = self.answers_in(task, rollout.answers)
        if answer.is_unfinished:
            return not rollout.score
        grade = self._grade(answer.text, self._target_of(task))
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
        example = super().worked_example(task)
        return (
            example if example and self._grade(example[1], self._target_of(task)).passed else None
        )

    def _target_of(self, task: Task) -> Any:
        if is_blank(task.expected):
            others = f" Its other columns are {list(task.extra)!r:.200}." if task.extra else ""
            raise InputError(
                f"{place(task)}: no expected value.{others} Fill it in, or name its column under "
                '[tasks]: columns = { expected = "..." }'
            )
        try:
            return self.target(task.expected)
        except ValueError as error:
            raise InputError(f"{place(task)}: the expected value {error}") from None

    def _grade(self, answer: str, target: Any) -> Grade:
        answer = answer.encode(errors="replace").decode().replace("\r\n", "\n").strip()
        try:
            if pattern := self.options.extract:
                last = deque(regex.finditer(pattern, answer, timeout=REGEX_SECONDS), maxlen=1)
                if not last:
                    return _fail(f"Nothing in the answer matches `{pattern}`: {quote(answer)}")
                answer = next((g for g in last[0].groups() if g is not None), last[0][0]).strip()
            if (limit := self.options.max_length) and len(answer) > limit:
                return _fail(f"The answer is longer than {limit:,} characters: {quote(answer)}")
            return self.compare(answer, target)
        except (TimeoutError, MemoryError):
            return _fail(f"The answer took too long to match. Make it shorter: {quote(answer)}")

    def _plain(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text.replace("\r\n", "\n")).strip()
        return text.casefold() if self.options.ignore_case else text


class Exact(Matching):
    """The answer passes when it equals the expected text, apart from white space at its ends."""

    Options = TextOptions

    def target(self, expected: Any) -> Any:
        return expected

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
        return _fail(
            f"Expected {quote(as_text(target))}, got {quote(answer)}.{_hint(given, wanted)}"
        )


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
    merely as part of a longer word or number."""

    Options = TextOptions

    def target(self, expected: Any) -> list[str]:
        if isinstance(expected, str) and expected.startswith('["'):  # a list in a CSV cell
            with suppress(ValueError):
                expected = parse_json(expected)
        parts = [as_text(part) for part in (expected if isinstance(expected, list) else [expected])]
        if not parts or any(map(is_blank, parts)):
            raise ValueError("has an empty text, which every answer holds. Remove it.")
        return parts

    def compare(self, answer: str, target: list[str]) -> Grade:
        text = self._plain(answer)
        missing = [part for part in target if not _holds(text, self._plain(part))]
        if not missing:
            return PASS
        lacks = ", ".join(map(quote, missing[:3])) + (" and more" if len(missing) > 3 else "")
        return _fail(f"The answer lacks {lacks}: {quote(answer)}", 1 - len(missing) / len(target))


# Letters of scripts that put spaces between words, and digits.
_WORD = r"[\p{Latin}\p{Greek}\p{Cyrillic}\d]"


def _holds(text: str, part: str) -> bool:
    if part not in text:
        return False
    before = rf"(?<!{_WORD})" if regex.match(_WORD, part[0]) else ""
    after = rf"(?!{_WORD})" if regex.match(_WORD, part[-1]) else ""
    if part[0].isdigit():
        before = r"(?<!\d|\d[.,]|(?<!\w)[-−]|(?<![\w.])\.)"
    if part[-1].isdigit():
        after = r"(?![.,]?\d)"
    return bool(regex.search(before + regex.escape(part) + after, text, timeout=REGEX_SECONDS))


class Regex(Matching):
    """The expected value is a regular expression, and the answer passes when it holds a match."""

    Options = TextOptions

    def target(self, expected: Any) -> str:
        if isinstance(expected, list | dict):
            raise ValueError("should be one pattern. Join alternatives with |.")
        return _valid_pattern(as_text(expected))

    def compare(self, answer: str, target: str) -> Grade:
        flags = regex.IGNORECASE if self.options.ignore_case else 0
        if regex.search(target, answer, flags, timeout=REGEX_SECONDS):
            return PASS
        return _fail(f"Nothing in the answer matches the pattern {quote(target)}: {quote(answer)}")

    def worked_example(self, task: Task) -> None:
        """A pattern is not an answer."""


class NumericOptions(MatchOptions, frozen=True):
    tolerance: NonNegativeFloat = 0.0
    relative_tolerance: NonNegativeFloat = 0.0
    decimal: Literal[".", ","] = "."


class Numeric(Matching):
    """The answer passes when it states one number, equal to the expected one. A reply with several
    numbers must mark its result as in `Answer: 42`, or end with it alone on a line."""

    Options = NumericOptions

    def target(self, expected: Any) -> Decimal:
        return stated_number(expected, self.options.decimal)

    def compare(self, answer: str, target: Decimal) -> Grade:
        try:
            number = result_in(answer, self.options.decimal)
        except ValueError as problem:
            return _fail(f"Expected {target}, but the answer {problem}: {quote(answer)}")
        error = abs(number - target)
        absolute = Decimal(str(self.options.tolerance))
        relative = Decimal(str(self.options.relative_tolerance)) * abs(target)
        float_noise = min(abs(target) * Decimal("1e-12"), Decimal("1e-6"))
        if error <= max(absolute, relative) + float_noise:
            return PASS
        side = "high" if number > target else "low"
        return _fail(f"Expected {target}, got {number:.30g}, which is {error:.6g} too {side}.")


class JsonOptions(MatchOptions, frozen=True):
    extra_keys: bool = False
    ignore_order: bool = False


class Json(Matching):
    """The answer passes when it is one JSON value, bare or in one code fence, that equals the
    expected one. Types count, and the order of keys does not."""

    Options = JsonOptions

    def target(self, expected: Any) -> Any:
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
            return _fail(f"The answer is not one JSON value ({error}): {quote(answer)}")
        found = JsonComparison(target, given, self.options.extra_keys, self.options.ignore_order)
        return _fail(found.summary(), found.score) if found.faults else PASS
