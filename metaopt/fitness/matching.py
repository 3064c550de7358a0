"""The fitness kinds that compare an answer with the task's expected value."""

from __future__ import annotations

import asyncio
import os.path
import unicodedata
from abc import abstractmethod
from collections import deque
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal

import regex
from pydantic import AfterValidator, NonNegativeFloat
from pydantic_core import from_json

from metaopt.config import Section
from metaopt.errors import InputError
from metaopt.fitness.base import Case, Fitness
from metaopt.fitness.values import Comparison, json_in, numbers_in, quote, stated_number
from metaopt.records import Grade, Task, as_text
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


class TextOptions(MatchOptions, frozen=True):
    ignore_case: bool = False


class Matching(Fitness):
    Options: ClassVar[type[Section]] = MatchOptions

    @abstractmethod
    def target(self, expected: Any) -> Any:
        """What `compare` needs of an expected value. Raises ValueError for an unusable one."""

    @abstractmethod
    def compare(self, answer: str, target: Any) -> Grade: ...

    def check_task(self, task: Task) -> None:
        self._target_of(task)

    async def grade(self, case: Case) -> Grade:
        # In a thread, since a long answer or a slow pattern would stall every other rollout.
        return await asyncio.to_thread(self._grade, case.answer, self._target_of(case.task))

    def describe(self) -> str:
        rules = [" ".join(super().describe().split())]
        if pattern := self.options.extract:
            rules.append(f"Only the last match of the pattern `{pattern}` counts as the answer.")
        if changed := self.options.model_dump(exclude_defaults=True, exclude={"extract"}):
            rules.append(f"Settings: {as_text(changed)}.")
        return " ".join(rules)

    def worked_example(self, task: Task) -> tuple[str, str] | None:
        """Only where the expected value, given as the answer, would pass."""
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
        answer = answer.encode(errors="replace").decode()  # lone surrogates
        try:
            if pattern := self.options.extract:
                last = deque(regex.finditer(pattern, answer, timeout=REGEX_SECONDS), maxlen=1)
                if not last:
                    return _fail(f"Nothing in the answer matches `{pattern}`: {quote(answer)}")
                answer = next((g for g in last[0].groups() if g is not None), last[0].group())
            return self.compare(answer.strip(), target)
        except (TimeoutError, MemoryError):
            return _fail(f"Matching the answer took over {REGEX_SECONDS:g} s: {quote(answer)}")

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
        if isinstance(target, list | dict) and not Comparison(target, json_in(answer)).faults:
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
    if (same := len(os.path.commonprefix([given, wanted]))) > 60:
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
        before = r"(?<!\d|\d[.,]|(?<!\w)[-−.])"
    if part[-1].isdigit():
        after = r"(?![.,]?\d)"
    return bool(regex.search(before + regex.escape(part) + after, text, timeout=REGEX_SECONDS))


class Regex(Matching):
    """The expected value is a regular expression, and the answer passes when it holds a match."""

    Options = TextOptions

    def target(self, expected: Any) -> str:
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
    numbers must end with the result alone on a line, or mark it as in `Answer: 42`."""

    Options = NumericOptions

    def target(self, expected: Any) -> Decimal:
        return stated_number(expected, self.options.decimal)

    def compare(self, answer: str, target: Decimal) -> Grade:
        numbers = numbers_in(answer, self.options.decimal)
        if len(numbers) != 1:
            found = "several numbers, and marks none as the result" if numbers else "no number"
            return _fail(f"Expected {target}, but the answer holds {found}: {quote(answer)}")
        error = abs(numbers[0] - target)
        relative = Decimal(str(self.options.relative_tolerance)) * abs(target)
        if error <= max(Decimal(str(self.options.tolerance)), relative):
            return PASS
        side = "high" if numbers[0] > target else "low"
        return _fail(f"Expected {target}, got {numbers[0]:.20g}, which is {error:.6g} too {side}.")


class JsonOptions(MatchOptions, frozen=True):
    extra_keys: bool = False
    ignore_order: bool = False


class Json(Matching):
    """The answer passes when it is one JSON value, bare or in one code fence, that equals the
    expected one. Types count, and the order of keys does not."""

    Options = JsonOptions

    def target(self, expected: Any) -> Any:
        if not isinstance(expected, str):
            return expected
        try:
            return from_json(expected, allow_inf_nan=False)
        except ValueError as error:
            if expected.lstrip().startswith(("{", "[")):
                raise ValueError(f"{quote(expected)} is not valid JSON: {error}") from None
            return expected

    def compare(self, answer: str, target: Any) -> Grade:
        given = json_in(answer)
        if isinstance(given, ValueError):
            return _fail(f"The answer is not one JSON value ({given}): {quote(answer)}")
        found = Comparison(target, given, self.options.extra_keys, self.options.ignore_order)
        return _fail(found.summary(), found.score) if found.faults else PASS
