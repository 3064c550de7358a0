"""The numbers in a text, each with its unit and with whether it stands for itself."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import regex

from metaopt.fitness.reading.marks import DENIED_AFTER, DENIED_BEFORE
from metaopt.fitness.reading.notation import plain_notation, unmarked
from metaopt.fitness.reading.spelled import PARTS, WORDS
from metaopt.fitness.reading.units import SCALES, SYMBOLS, standard_unit

MAX_DIGITS = 1000
MAX_EXPONENT = 1000
LARGEST_FACTORIAL = 20  # In a sentence, "42!" is an exclamation, while "6!" may be 720.

_SPACED_SCALES = "|".join(sorted((w for w in SCALES if len(w) > 1), key=len, reverse=True))
# After a bare number, m, B and K are more likely metres, bytes and kelvins.
_SCALE = (
    rf" ?(?P<scale>(?i:{_SPACED_SCALES}))\b|(?P<scale>k|(?(currency)[KmMbB]|(?!)))\b"
    r"| ?(?P<scale>[十百千万萬亿億만억](?![克米瓦卡]))"
)
# Whatever looks like one number is taken whole, so that 1.2.3 is never read as 1.2.
_NUMBER = regex.compile(
    r"(?P<sign>(?<![\d)] *|\p{Latin})(?:[-–]|(?<=[⟦=] ?)- |\b(?i:minus|negative) )|负|マイナス)?"
    r"(?P<currency>(?:US|[AR])?\p{Sc} ?|Rs\.? ?)?(?P<sign>(?<=\p{Sc})-)?"
    r"(?<![\p{Latin}\d]|\d[.,])(?:(?P<whole>[0-9]{1,9}) (?=[0-9]++/[0-9]))?"
    r"(?P<digits>(?:(?<![.\p{L})])\.)?[0-9]++"
    r"(?:[.,'٫٬][0-9]++|(?<![0-9]{4}) [0-9]{3}(?![0-9/]))*+)"
    r"(?P<exponent>[eE][-+]?[0-9]++)?(?:/(?P<divisor>[0-9]++(?:[.,][0-9]++)*+))?"
    rf"(?:{_SCALE}){{0,3}}"
)
_WELL_FORMED = regex.compile(r"[0-9]*\.?[0-9]+|[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]+)?")
_UNIT = regex.compile(r"⟫? ?(%|° ?[CF]?|\p{Sc}|[\p{L}\p{M}][\p{L}\p{M}/]*+ ?²?)")

_OPERATOR = r"[*×·÷^√∛±∓<≤≥≪≫∞π]|\\\p{L}+|(?<![-=\p{L}])>"
_OPERATION = (
    r"ln|log\w*|exp|sqrt|sin|cos|tan|plus|minus|times|(?:divided|multiplied) by|twice|mod"
    rf"|(?:root|square|cube|factorial|power|multiple|(?:{'|'.join(PARTS)})s?) of"
)
_BOUND = (
    r"(?:more|less|greater|fewer|larger|smaller|higher|lower) than|at (?:least|most)"
    r"|(?<=^|[:⟦] ?|\b(?:is|be|just) )(?:over|under|above|below|up to)"
)
# A dash with no word before it may be a minus or a bullet, so it too makes a number unreadable.
_DASH = r"(?:\d[ )]*|(?<!\w[ ⟫]*)|\b[a-z] |\p{Latin})[-–]"
# What makes a number a part of something else, when it comes just before it or just after it.
_PART_BEFORE = regex.compile(
    rf"(?i)(?<=(?:{_OPERATOR}|{_DASH}|[<>]=|分[之の]|[/_}}]|\\\{{|[\w)}}] *\+|\d[ )]*x"
    rf"|\b(?:{_OPERATION}|{_BOUND}))[ ({{\[|]*|\p{{Latin}}[({{]|\d[:(]|\d\.\.+|\|(?=\S))"
)
_VARIABLE = (
    rf"(?! ?(?i:{'|'.join(SYMBOLS)})\b)"
    r"(?:[\p{Latin}\p{Greek}]{1,3}(?:\b|\d)| [a-zα-ω]\b(?! \p{L}|[./]\w))"
)
_PART_AFTER = regex.compile(
    rf"[ )}}\]%]*+(?:{_OPERATOR}|[+_]|[-–] *(?:[\d(\p{{Sc}}]|[a-z]\b)|/ *(?:[(\\]|\d|[^\Whsmgl]\b))"
    rf"|{_VARIABLE}|[:(][\w(]|[\p{{No}}‰]|\.\.\.|…|, *(?:∞|\\infty)|分[之の]|以[上下]"
    rf"|(?<=hundred|thousand) (?:and )?(?i:{'|'.join(WORDS)})\b"
    r"| (?i:times|x) [\d(\p{Sc}]| (?i:squared|cubed|factorial|pi|sqrt|plus|minus|below zero"
    r"|(?:divided|multiplied) by|to the (?:power|\d)|and an? (?:half|third|quarter)"
    r"|or (?:more|less|fewer|so)|halves|thirds?|quarters? of"
    r"|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths)\b"
)
_IN_A_SENTENCE = regex.compile(r"(?<=\p{L} ⟪?)")


class Number(NamedTuple):
    value: Fraction | None  # None: it is not well formed, or only a part, as 2 is of ln 2
    text: str
    start: int
    end: int
    unit: str = ""  # the sign or the word after it, in a standard spelling
    step: Fraction = Fraction(0)  # what its last digit is worth; 0 for an exact fraction
    is_denied: bool = False  # as in "it is not 42"
    unrounded: Fraction | None = None  # the 1/6 of "1/6 ≈ 0.167"


def numbers_in(text: str, decimal: str = ".") -> Iterator[Number]:
    """Each number in a text that is in plain notation."""
    for token in _NUMBER.finditer(text):
        start, end = token.span()
        value, step = _value(token, decimal)
        if _PART_BEFORE.match(text, start) or _PART_AFTER.match(text, end) or _is_factorial(token):
            value = None
        unit = standard_unit(found[1]) if (found := _UNIT.match(text, end)) else ""
        is_denied = bool(DENIED_BEFORE.match(text, start) or DENIED_AFTER.match(text, end))
        yield Number(value, token[0], start, end, unit, step, is_denied)


def quantity_of(text: str, decimal: str = ".") -> Number | None:
    """The number, if the text is just that, with or without a unit."""
    if "\n" in (text := text.strip()) or len(text) > MAX_DIGITS:
        return None
    if text.isascii() and text.isdigit():
        return Number(Fraction(text), text, 0, len(text), step=Fraction(1))
    text = unmarked(plain_notation(text)).removeprefix("+").strip()
    match list(numbers_in(text, decimal)):
        case [number] if number.value is not None and not number.start and not number.is_denied:
            rest = text[number.end :].rstrip(".")
            if not rest or (number.unit and len(rest.split()) <= 3 and "," not in rest):
                return number
    return None


def _is_factorial(token: regex.Match[str]) -> bool:
    if not token.string.startswith(("!", ")!"), token.end()) or not token[0].isdigit():
        return False
    is_small = len(token[0]) <= 2 and int(token[0]) <= LARGEST_FACTORIAL
    return is_small or not _IN_A_SENTENCE.match(token.string, token.start())


def _value(token: regex.Match[str], decimal: str) -> tuple[Fraction | None, Fraction]:
    unreadable = None, Fraction(0)
    if len(token[0]) > MAX_DIGITS:
        return unreadable
    digits, divisor = (_standard(part, decimal) for part in (token["digits"], token["divisor"]))
    exponent = int((token["exponent"] or "e0")[1:])
    if digits is None or divisor is None or not Fraction(divisor) or abs(exponent) > MAX_EXPONENT:
        return unreadable
    scale = Fraction(10) ** exponent
    for word in token.captures("scale"):
        scale *= SCALES.get(word.casefold(), 0)
    value = Fraction(digits) / Fraction(divisor)
    if not scale or (token["whole"] and value >= 1):
        return unreadable
    value = (value + int(token["whole"] or 0)) * scale * (-1) ** len(token.captures("sign"))
    return value, Fraction(0) if token["divisor"] else scale / 10 ** len(digits.partition(".")[2])


def _standard(digits: str | None, decimal: str) -> str | None:
    """The digits with a decimal point and no groups, or None if they are ill formed."""
    if digits is None:
        return "1"
    if decimal == ",":
        digits = digits.translate(str.maketrans(",.", ".,"))
    digits = digits.translate(str.maketrans("' ٬٫", ",,,."))
    return digits.replace(",", "") if _WELL_FORMED.fullmatch(digits) else None
