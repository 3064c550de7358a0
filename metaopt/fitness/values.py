"""Reading numbers and JSON out of an answer, and comparing JSON values."""

from __future__ import annotations

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import regex
from pydantic_core import from_json

from metaopt.records import as_text

QUOTED_CHARACTERS = 200
FAULTS_SHOWN = 5


def quote(text: str) -> str:
    """Short enough for feedback, keeping both ends."""
    if len(text) <= QUOTED_CHARACTERS:
        return json.dumps(text, ensure_ascii=False)
    half = QUOTED_CHARACTERS // 2
    return f"{quote(text[:half])} … {quote(text[-half:])} ({len(text):,} characters)"


# Anything that looks like one number is taken whole, so that 1.2.3 is never read as 1.2.
_TOKEN = regex.compile(
    r"(?<![\w.])(?P<sign>[-−–]?)\p{Sc}?(?P<digits>\.?[0-9]++(?:[.,'\u00a0\u202f][0-9]++)*+)"
    r"(?P<exponent>[eE][-+]?[0-9]++)?(?:/(?P<divisor>[0-9]++))?"
)
_PLAIN = regex.compile(r"[0-9]*\.?[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}(?:\.[0-9]+)?")
_MARK = regex.compile(r"(?i)\\boxed\{|^####|\banswer\b[*_ ]{0,3}(?:is\b|:|=)", regex.MULTILINE)
_DECORATION = " \t\r*_`$€£¥%.+\\[]{}"
MAX_DIGITS = 1000


def _number(token: regex.Match[str], decimal: str) -> Decimal | None:
    if token.end() - token.start() > MAX_DIGITS or len(token["exponent"] or "") > 6:
        return None
    digits = token["digits"]
    if decimal == ",":
        digits = digits.translate(str.maketrans(",.", ".,"))
    digits = regex.sub(r"['\u00a0\u202f]", ",", digits)
    if not _PLAIN.fullmatch(digits):
        return None
    sign = "-" if token["sign"] else ""
    number = Decimal(sign + digits.replace(",", "") + (token["exponent"] or ""))
    if token["divisor"] is None:
        return number
    return number / divisor if (divisor := int(token["divisor"])) else None


def stated_number(expected: Any, decimal: str) -> Decimal:
    text = as_text(expected)
    token = _TOKEN.fullmatch(text.strip().lstrip("+").rstrip(" %$€£"))
    number = token and _number(token, decimal if isinstance(expected, str) else ".")
    if number is None:
        mend = 'Write it as 1234.5, or set decimal = "," under [fitness] for 1234,5.'
        raise ValueError(f"{quote(text)} is not a number. {mend}")
    return number


def numbers_in(answer: str, decimal: str) -> list[Decimal]:
    """Up to two different numbers, from the part of the answer that states the result."""
    last_line = answer.rpartition("\n")[2]
    marks = list(_MARK.finditer(answer))
    if marks:
        answer = "\n".join(
            answer[m.end() : m.end() + 2000].strip().partition("\n")[0] for m in marks[-1:]
        )
    elif _TOKEN.fullmatch(last_line.strip(_DECORATION)):
        answer = last_line
    numbers: list[Decimal] = []
    for token in _TOKEN.finditer(answer, timeout=2):
        number = _number(token, decimal)
        if number is None:
            return []
        if number not in numbers:
            numbers.append(number)
        if len(numbers) > 1:
            break
    return numbers


def json_in(answer: str) -> Any:
    """The answer's one JSON value, or else the ValueError that says why there is none."""
    pieces = answer.split("```", 3)
    try:
        return from_json(answer, allow_inf_nan=False)
    except ValueError as error:
        if len(pieces) != 3:
            return error
    try:
        return from_json(regex.sub(r"(?i)^json", "", pieces[1]), allow_inf_nan=False)
    except ValueError as error:
        return error


class Comparison:
    """Where a JSON value differs from the expected one."""

    def __init__(
        self, wanted: Any, given: Any, extra_keys: bool = False, ignore_order: bool = False
    ) -> None:
        self.extra_keys, self.ignore_order = extra_keys, ignore_order
        results = list(self._leaves(wanted, given, "$"))
        self.faults = [fault for fault in results if fault]
        self.score = 1 - len(self.faults) / max(1, len(results))

    def summary(self) -> str:
        more = len(self.faults) - FAULTS_SHOWN
        return " ".join(self.faults[:FAULTS_SHOWN]) + (f" And {more} more." if more > 0 else "")

    def _leaves(self, wanted: Any, given: Any, path: str) -> Iterator[str | None]:
        if isinstance(wanted, dict) and isinstance(given, dict):
            for key, item in wanted.items():
                if key in given:
                    yield from self._leaves(item, given[key], f"{path}.{key}")
                else:
                    yield f"{path}.{key} is missing."
            if not self.extra_keys and (extra := [key for key in given if key not in wanted]):
                yield f"{path} has unexpected keys: {quote(', '.join(extra))}."
        elif isinstance(wanted, list) and isinstance(given, list):
            if len(wanted) != len(given):
                yield f"{path} should have {len(wanted)} items, not {len(given)}."
            for index, (item, other) in enumerate(zip(wanted, given, strict=False)):
                yield from self._leaves(item, other, f"{path}[{index}]")
        elif wanted == given and isinstance(wanted, bool) == isinstance(given, bool):
            yield None
        else:
            yield f"{path} should be {wanted!r:.100}, not {given!r:.100}."
