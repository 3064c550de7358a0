"""The final answer of a reply, for problems that have one.

Reading is lenient on purpose: a weak solver that is right in the wrong format is still right, and
counting it wrong would accept an example that teaches only the format.
"""

from __future__ import annotations

from decimal import Decimal
from fractions import Fraction

import regex

from metaopt.autodata.wording import plain

RESULT_WITHIN = 4000  # characters from the end of a reply
CLOSE = Fraction(1, 200)  # the relative error of a rounded answer

_MARKED = regex.compile(
    r"\\boxed\{(?P<result>(?P<nested>(?:[^{}]++|\{(?&nested)\})*+))\}"
    r"|\banswer[*_ ]{0,3}(?:is\b|:|=)[\s:*_]*+(?P<result>.+)",
    regex.IGNORECASE,
)
_NUMBER = regex.compile(
    r"(?<![\w.^])(?P<value>-?(?:(?:\d{1,3}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?|\.\d{1,30})"
    r"(?:e[-+]?\d{1,2})?)(?:/(?P<divisor>[1-9]\d{0,30}))?(?!\d)",
    regex.ASCII,
)
# A unit is a word or a sign. A lone letter with no space before it is algebra, as in 2x.
_UNIT = regex.compile(r"(?: ?[%°]\p{L}?|(?: \p{L}[\p{L}/]*+(?:\^?[23])?){1,3}|\p{L}{2,4})?")
_NO_UNIT = regex.compile(r"\b(?:pi|π|sqrt|or|and|thousand|[mb]illion|trillion)\b")
_FRACTION = regex.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_MARKUP = regex.compile(
    r"\\(?:text|mathrm|boxed)\{([^{}]*)\}|\\[()\[\],;! ]|\\(?=%)|\*\*|[`\p{Sc}]"
)


def tidy(text: str) -> str:
    text = _FRACTION.sub(r"\1/\2", text.replace("{,}", ",").replace("−", "-"))
    return plain(_MARKUP.sub(r"\1", text)).strip(" .\"'")


def number_of(reference: str) -> Fraction | None:
    """Its value, if it is one number with or without a unit."""
    text = tidy(reference)
    found = _NUMBER.match(text)
    if found and _UNIT.fullmatch(text, found.end()) and not _NO_UNIT.search(text[found.end() :]):
        return _value(found)
    return None


def numbers_in(text: str) -> list[Fraction]:
    return [_value(found) for found in _NUMBER.finditer(tidy(text))]


def final_answer(reply: str) -> tuple[str, bool]:
    """The last result that it marks, or else its last line; and whether it was marked."""
    tail = reply[-RESULT_WITHIN:].strip()
    marked = [found["result"] for found in _MARKED.finditer(tail, overlapped=True)]
    return tidy(marked[-1] if marked else tail.rpartition("\n")[2]), bool(marked)


def final_number(reply: str) -> Fraction | None:
    answer, marked = final_answer(reply)
    if marked and (numbers := numbers_in(answer.rpartition("=")[2])):
        # Offering several numbers commits to none, though one may be explained in brackets.
        return None if regex.search(r"\d\S* or \S*\d", answer) else numbers[0]
    return next(reversed(numbers_in(reply[-RESULT_WITHIN:])), None)


def same_number(given: Fraction, wanted: Fraction) -> bool:
    """A whole number must be met exactly, and any other up to rounding."""
    return abs(given - wanted) <= (0 if wanted.denominator == 1 else CLOSE * abs(wanted))


def _value(found: regex.Match[str]) -> Fraction:
    return Fraction(Decimal(found["value"].replace(",", ""))) / int(found["divisor"] or 1)
