"""Reading the numbers in an answer, and the result that it marks."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import regex

from metaopt.fitness.quoting import quote
from metaopt.records import as_text

MAX_DIGITS = 1000
MAX_EXPONENT_CHARACTERS = 6
MARKS_TRIED = 10
RESULT_WITHIN = 10_000  # characters from the end of the answer

SCALES = {
    "dozen": 12,
    "hundred": 100,
    "lakh": 10**5,
    "crore": 10**7,
    "trillion": 10**12,
    **dict.fromkeys(("thousand", "k"), 10**3),
    **dict.fromkeys(("million", "m"), 10**6),
    **dict.fromkeys(("billion", "bn", "b"), 10**9),
}

# After a bare number, m, B and K are more likely metres, bytes and kelvins.
_SCALE = (
    r"[ \u00a0]?(?P<scale>(?ai:dozen|hundred|thousand|[mb]illion|trillion|lakh|crore|bn))s?\b"
    r"|(?P<scale>k|(?(currency)[KmMbB]|(?!)))\b"
)
# Whatever looks like one number is taken whole, so that 1.2.3 is never read as 1.2.
_TOKEN = regex.compile(
    r"(?<![\p{Latin}\d]|\d[.,])(?P<root>√\(?|sqrt[{(])?"
    r"(?P<sign>[-−–]|\b(?i:minus|negative) )?(?P<currency>\p{Sc})?"
    r"(?P<digits>(?:(?<!\.)\.)?[0-9]++(?:[.,'\u00a0\u202f][0-9]++)*+)"
    r"(?P<exponent>[eE][-+]?[0-9]++)?(?:/(?P<divisor>[0-9]++))?"
    rf"(?:{_SCALE}){{0,3}}(?P<factor> ?(?:\p{{No}}|π|\\pi\b))?"
)
_WELL_FORMED = regex.compile(r"[0-9]*\.?[0-9]+|[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]+)?")
_MARKED = regex.compile(
    r"\\boxed\{(?P<result>(?P<nested>(?:[^{}]++|\{(?&nested)\})*+))\}"
    r"|(?:^####(?=[^\p{L}]*?\d)|\banswer[*_ ]{0,3}(?:is\b|:|=))"
    r"(?:[\s:*_$\\[]*\n)?[\s:*_]*+(?P<result>.+)",  # lines of mere decoration are skipped
    regex.IGNORECASE | regex.MULTILINE,
)
_FRACTION = regex.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_DECORATION = " \t*_`$€£¥%.+\\[]()"


def stated_number(expected: Any, decimal: str) -> Decimal:
    """An expected value as a number. Raises ValueError for anything else."""
    text = as_text(expected)
    token = _TOKEN.fullmatch(text.strip().lstrip("+").rstrip(" \u00a0%$€£"))
    number = _number(token, decimal if isinstance(expected, str) else ".") if token else None
    if number is None:
        fix = 'Write it as 1234.5, or as 1234,5 with decimal = "," under [fitness].'
        raise ValueError(f"{quote(text)} is not a number. {fix}")
    return number


def result_in(answer: str, decimal: str) -> Decimal:
    """The number that the answer commits to. Raises ValueError, with the cause, for none."""
    tail = without_latex_digits(answer[-RESULT_WITHIN:])
    result = _final_result(tail)
    if result is None and len(answer) > RESULT_WITHIN:
        raise ValueError("is long, and marks no result near its end")
    numbers = {_number(t, decimal) for t in _TOKEN.finditer(tail if result is None else result)}
    if len(numbers) > 1:
        raise ValueError("holds several numbers, and marks no single one as the result")
    if not numbers or (number := numbers.pop()) is None:
        raise ValueError("holds no well-formed number")
    return number


def marked_results(text: str) -> list[str]:
    """The text in each `\\boxed{}`, and after each `Answer:` or `####`."""
    return [match["result"] for match in _MARKED.finditer(text, overlapped=True)]


def numbers_in(text: str) -> Iterator[tuple[Decimal | None, int, int]]:
    """Each number, or None for one that is not well formed, with where it starts and ends."""
    for token in _TOKEN.finditer(text):
        yield _number(token, "."), token.start(), token.end()


def without_latex_digits(text: str) -> str:
    """The text with LaTeX's fractions and thousands marks written plainly."""
    return _FRACTION.sub(r"\1/\2", text).replace("{,}", ",")


def _final_result(text: str) -> str | None:
    """A last line that is a number, or else the last marked one, or else one after a final `=`."""
    *earlier, last = [line for line in text.splitlines() if line.strip(_DECORATION)] or [""]
    if _is_number(last) and not (earlier and _is_number(earlier[-1])):
        return last
    for result in reversed(marked_results(text)[-MARKS_TRIED:]):
        if _TOKEN.search(result):
            return result
    _, equals, result = last.rpartition("=")
    return result if equals and _is_number(result) else None


def _is_number(text: str) -> bool:
    return bool(_TOKEN.fullmatch(text.strip(_DECORATION)))


def _number(token: regex.Match[str], decimal: str) -> Decimal | None:
    exponent = token["exponent"] or ""
    if token["root"] or token["factor"]:  # √5, 5², 5½ and 5π are not 5
        return None
    if len(token[0]) > MAX_DIGITS or len(exponent) > MAX_EXPONENT_CHARACTERS:
        return None
    digits = token["digits"]
    if decimal == ",":
        digits = digits.translate(str.maketrans(",.", ".,"))
    digits = digits.translate(str.maketrans("'\u00a0\u202f", ",,,"))
    if not _WELL_FORMED.fullmatch(digits):
        return None
    number = Decimal(("-" if token["sign"] else "") + digits.replace(",", "") + exponent)
    for word in token.captures("scale"):
        number *= SCALES[word.casefold()]
    if token["divisor"] is None:
        return number
    return number / divisor if (divisor := int(token["divisor"])) else None
