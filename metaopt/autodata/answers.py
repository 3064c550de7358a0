"""Whether a reply's final answer is the reference, for problems that have one.

A weak solver that is right in the wrong format is still right, and counting it wrong would accept
an example that teaches only the format. So whatever the number reader doubts goes to a judge.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from metaopt.fitness.reading.marks import RESULT_WITHIN, Unsure, marks_in
from metaopt.fitness.reading.notation import plain_notation, unmarked
from metaopt.fitness.reading.numbers import Number, numbers_in, quantity_of
from metaopt.fitness.reading.results import result_in
from metaopt.words import plain

CLOSE = Fraction(1, 200)  # A decimal this near to a fraction is that fraction, rounded.


class Check(NamedTuple):
    is_right: bool | None  # None: it may be right in another form, which takes a judge
    vote: str  # the same for replies that give the same result


def check_answer(reply: str, reference: str) -> Check:
    text = plain_notation(reply[-RESULT_WITHIN:])
    marks = marks_in(text)
    last = text[marks[-1].start : marks[-1].end].partition("\n")[0] if marks else None
    final = _bare(text.rpartition("\n")[2] if last is None else last)
    if (wanted := quantity_of(reference)) is None:
        return Check(final == tidy(reference) or None, final)
    try:
        given = result_in(reply)
    except Unsure:
        return Check(None, final)
    is_right = _is_same(given, wanted)
    if is_right is False and not marks and any(n.value == wanted.value for n in numbers_in(text)):
        is_right = None  # The reply marks no result, and does name the right one.
    return Check(is_right, str(given.value))


def _is_same(given: Number, wanted: Number) -> bool | None:
    """Only a judge knows whether 5 km is 5000 m, 12% is 0.12, or 0.1 is near enough to 1/7."""
    assert given.value is not None and wanted.value is not None
    error = abs(given.value - wanted.value)
    if given.unit and wanted.unit and given.unit != wanted.unit:
        return None
    if not error:
        return True
    if "%" in (given.unit, wanted.unit) and given.unit != wanted.unit:
        return None
    if 2 * error <= wanted.step:  # It rounds to the reference, as that is stated.
        return wanted.step < 1 or None
    if 2 * error <= given.step:  # The reference rounds to it.
        return (not wanted.step and given.step < 1 and error <= CLOSE * abs(wanted.value)) or None
    return False


def tidy(text: str) -> str:
    return _bare(plain_notation(text))


def _bare(text: str) -> str:
    return plain(unmarked(text)).strip(" .\"'")
