"""The final answer of a reply, for problems that have one.

Reading is lenient on purpose: a weak solver that is right in the wrong format is still right, and
counting it wrong would accept an example that teaches only the format.
"""

from __future__ import annotations

from decimal import Decimal
from typing import NamedTuple

import regex

from metaopt.fitness import numbers
from metaopt.words import plain

RESULT_WITHIN = 4000  # characters from the end of a reply
CLOSE = Decimal("0.005")  # the relative error of a rounded answer

# A unit is a word or a sign. A lone letter with no space before it is algebra, as in 2x.
_UNIT = regex.compile(r"(?: ?[%°]\p{L}?|(?: \p{L}[\p{L}/]*+(?:\^?[23])?){1,3}|\p{L}{2,4})?")
_NO_UNIT = regex.compile(r"\b(?:pi|π|sqrt|or|and)\b")
_ATTACHED = regex.compile(r"(?<=[_^])")
_POWER = regex.compile("⁻?[⁰¹²³⁴-⁹]+")  # normalising alone would make 103 of 10³
_VULGAR_FRACTION = regex.compile("[¼-¾⅐-⅞]")
_EXPLANATION = regex.compile(r" \(|\. ")
_MARKUP = regex.compile(
    r"\\(?:text|mathrm|boxed)\{([^{}]*)\}|\\[()\[\],;! ]|\\(?=%)|\*\*|[`\p{Sc}]"
)


class Quantity(NamedTuple):
    value: Decimal
    unit: str


class Check(NamedTuple):
    is_right: bool | None  # None: it may be right in another form, which takes a judge
    vote: str  # the same for replies that give the same result


def check_answer(reply: str, reference: str) -> Check:
    tail = reply[-RESULT_WITHIN:].strip()
    marked = numbers.marked_results(tail)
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
        return Check(is_right or None, _vote(given.value) if given else final)
    last = next(reversed(numbers_in(tail)), None)
    if _same_number(last, wanted.value):
        return Check(True, _vote(last))
    is_named = any(_same_number(number, wanted.value) for number in numbers_in(final))
    return Check(None if is_named else False, _vote(last))


def _compare(given: Quantity, wanted: Quantity, final: str) -> Check:
    """A missing unit is forgiven. Only a judge knows whether 5 km is 5000 m, or 12% is 0.12."""
    units = {given.unit, wanted.unit}
    is_same = _same_number(given.value, wanted.value)
    if len(units) > 1 and ("" not in units or ("%" in units and not is_same)):
        return Check(None, final)
    return Check(is_same, _vote(given.value))


def _vote(value: Decimal | None) -> str:
    return "" if value is None else str(value.normalize())


def _same_number(given: Decimal | None, wanted: Decimal) -> bool:
    """A whole number must be met exactly, and any other up to rounding."""
    if given is None:
        return False
    return abs(given - wanted) <= (
        0 if wanted == wanted.to_integral_value() else CLOSE * abs(wanted)
    )


def tidy(text: str) -> str:
    text = _VULGAR_FRACTION.sub(r" \g<0>", _POWER.sub(r"^\g<0>", text))
    text = numbers.without_latex_digits(text)
    return plain(_MARKUP.sub(r"\1", text)).replace("−", "-").replace("⁄", "/").strip(" .\"'")


def quantity_of(text: str) -> Quantity | None:
    """The quantity, if the text is one number with or without a unit."""
    text = tidy(text)
    value, start, end = next(numbers.numbers_in(text), (None, 0, 0))
    if value is None or start or not _UNIT.fullmatch(unit := text[end:]) or _NO_UNIT.search(unit):
        return None
    return Quantity(value, unit.strip())


def numbers_in(text: str) -> list[Decimal | None]:
    """The numbers that stand on their own, which an exponent or a subscript does not."""
    text = tidy(text)
    found = numbers.numbers_in(text)
    return [value for value, start, _ in found if not _ATTACHED.match(text, start)]
