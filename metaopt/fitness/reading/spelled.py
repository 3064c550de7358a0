"""English numbers that are spelled out, such as "one hundred twenty" and "three quarters"."""

from __future__ import annotations

import regex

_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    "nineteen",
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
WORDS = {word: n for n, word in enumerate(_SMALL)} | {w: 10 * n for n, w in enumerate(_TENS, 2)}
_LARGE = {"trillion": 10**12, "billion": 10**9, "million": 10**6, "thousand": 1000}
_ORDINALS = ("third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
PARTS = {"half": 2, "quarter": 4} | {word: n for n, word in enumerate(_ORDINALS, 3)}
UNREADABLE = "0/0"  # A reader takes this for a number that has no value.

_SCALE = f"(?:hundred|{'|'.join(_LARGE)})"
_WORD = rf"(?:{'|'.join(WORDS)}|{_SCALE})\b"
# Whatever looks like one number is taken whole, so that a part of it is never read alone.
_RUN = regex.compile(
    rf"(?i)\b(?P<count>(?:(?<!half )a (?={_SCALE}\b)|(?={_WORD})){_WORD}"
    rf"(?:(?:[- ]|(?<={_SCALE})(?: and |, )){_WORD})*)"
    rf"(?:[- ](?P<part>halves|(?:{'|'.join(PARTS)}|\w+(?:teen|tie|lf|ven|dred|sand|lion)th)s?"
    r"|(?<=(?:ty|dred|sand).)(?:first|second))\b(?P<of> of an? "
    rf"(?:{_SCALE}|dozen))?)?(?!-)",
    regex.ASCII,
)
_BELOW_100 = f"(?:(?:{'|'.join(_TENS)})(?: (?:{'|'.join(_SMALL[1:10])}))?|{'|'.join(_SMALL)})"
_GROUP = f"{_BELOW_100}(?: hundred(?: {_BELOW_100})?)?"
_WELL_FORMED = regex.compile("".join(f"(?:{_GROUP} {w} )?" for w in _LARGE) + f"(?:{_GROUP} )?")
_COUNTS_ONE = regex.compile(r"(?i)(?<=^|(?:[:⟦]|\b(?:is|only|minus|and|or|point)) ?)one(?! of)")


def with_digits(text: str) -> str:
    """The text with its numbers in digits. "One" is mostly a pronoun, and then stays."""
    return _RUN.sub(_in_digits, text)


def _in_digits(found: regex.Match[str]) -> str:
    said = regex.findall(r"\w+", found["count"].lower())
    words = ["one" if word == "a" else word for word in said if word != "and"]
    is_pronoun = found[0].lower() == "one" and not _COUNTS_ONE.match(found.string, found.start())
    if is_pronoun or regex.fullmatch(_SCALE, found[0].lower()):
        return found[0]
    if not _WELL_FORMED.fullmatch(" ".join(words) + " "):
        return UNREADABLE
    count, part = _count(words), (found["part"] or "").lower()
    if not part:
        return str(count)
    divisor = PARTS.get(part.replace("halves", "half").removesuffix("s"), 0)
    # "Twenty fifth" is a rank, and "eight quarters" are more likely coins.
    return f"{count}/{divisor}" if count < divisor and not found["of"] else UNREADABLE


def _count(words: list[str]) -> int:
    total = group = 0
    for word in words:
        if word in _LARGE:
            total, group = total + group * _LARGE[word], 0
        else:
            group = group * 100 if word == "hundred" else group + WORDS[word]
    return total + group
