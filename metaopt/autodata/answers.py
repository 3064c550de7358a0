"""The final answer of a reply, for problems that have one.

Reading is lenient on purpose: a weak solver that is right in the wrong format is still right, and
counting it wrong would accept an example that teaches only the format.
"""

from __future__ import annotations

from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import regex

from metaopt.words import plain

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
_NO_UNIT = regex.compile(r"\b(?:pi|π|sqrt|or|and|dozen|hundred|thousand|[mb]illion|trillion)\b")
_FRACTION = regex.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_POWER = regex.compile("⁻?[⁰¹²³⁴-⁹]+")  # normalising alone would make 103 of 10³
_VULGAR_FRACTION = regex.compile("[¼-¾⅐-⅞]")
_EXPLANATION = regex.compile(r" \(|\. ")
_MARKUP = regex.compile(
    r"\\(?:text|mathrm|boxed)\{([^{}]*)\}|\\[()\[\],;! ]|\\(?=%)|\*\*|[`\p{Sc}]"
)


class Quantity(NamedTuple):
    value: Fraction
    unit: str


class Check(NamedTuple):
    is_right: bool | None  # None: it may be right in another form, which takes a judge
    vote: str  # the same for replies that give the same result


def check_answer(reply: str, reference: str) -> Check:
    tail = reply[-RESULT_WITHIN:].strip()
    marked = [found["result"] for found in _MARKED.finditer(tail, overlapped=True)]
    final = tidy(marked[-1] if marked else tail.rpartition("\n")[2])
    if (wanted := quantity_of(reference)) is None:
        return Check(final == tidy(reference) or None, final)
    if given := quantity_of(final):
        return _compare(given, wanted, final)
    if marked:
        result = _EXPLANATION.split(final.rpartition("=")[2])[0]
        # Offering several results commits to none.
        given = None if " or " in final else quantity_of(result)
        is_right = given is not None and _compare(given, wanted, final).is_right
        return Check(is_right or None, str(given.value) if given else final)
    last = next(reversed(numbers_in(tail)), None)
    if last is not None and _same_number(last, wanted.value):
        return Check(True, str(last))
    is_named = any(_same_number(number, wanted.value) for number in numbers_in(final))
    return Check(None if is_named else False, str(last))


def _compare(given: Quantity, wanted: Quantity, final: str) -> Check:
    """A missing unit is forgiven. Only a judge knows whether 5 km is 5000 m, or 12% is 0.12."""
    units = {given.unit, wanted.unit}
    is_same = _same_number(given.value, wanted.value)
    if len(units) > 1 and ("" not in units or ("%" in units and not is_same)):
        return Check(None, final)
    return Check(is_same, str(given.value))


def _same_number(given: Fraction, wanted: Fraction) -> bool:
    """A whole number must be met exactly, and any other up to rounding."""
    return abs(given - wanted) <= (0 if wanted.denominator == 1 else CLOSE * abs(wanted))


def tidy(text: str) -> str:
    text = _VULGAR_FRACTION.sub(r" \g<0>", _POWER.sub(r"^\g<0>", text))
    text = _FRACTION.sub(r"\1/\2", text.replace("{,}", ","))
    return plain(_MARKUP.sub(r"\1", text)).replace("−", "-").replace("⁄", "/").strip(" .\"'")


def quantity_of(text: str) -> Quantity | None:
    """If it is one number, with or without a unit."""
    text = tidy(text)
    found = _NUMBER.match(text)
    if found and _UNIT.fullmatch(unit := text[found.end() :]) and not _NO_UNIT.search(unit):
        return Quantity(_value(found), unit.strip())
    return None


def numbers_in(text: str) -> list[Fraction]:
    return [_value(found) for found in _NUMBER.finditer(tidy(text))]


def _value(found: regex.Match[str]) -> Fraction:
    return Fraction(Decimal(found["value"].replace(",", ""))) / int(found["divisor"] or 1)
