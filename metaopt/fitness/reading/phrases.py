"""Comparing short texts: a phrase inside an answer, and answers up to their spelling."""

from __future__ import annotations

from collections import Counter

import regex

from metaopt.words import UNSPACED, plain

# Letters of scripts that put spaces between words, and digits.
_LETTER = r"[\p{Latin}\p{Greek}\p{Cyrillic}\d]"
# A number keeps its sign and its point, and C++ its pluses, since they change what is meant.
_WORD = regex.compile(
    rf"[{UNSPACED}]|(?:(?<!\w)-)?\d++(?:[.:/]\d++)*+|[^\W\d_{UNSPACED}]++(?:[+#]++(?!\w))?"
)
_DROPPED = regex.compile(r"'|(?<=\d),(?=\d{3}\b)|(?<=\b\p{L})\.(?=\p{L}\b)")
ARTICLES = ("a", "an", "the")


def phrase_pattern(phrase: str) -> str:
    """A pattern for the phrase where it is not part of a longer word or number."""
    before = rf"(?<!{_LETTER})" if regex.match(_LETTER, phrase[0]) else ""
    after = rf"(?!{_LETTER})" if regex.match(_LETTER, phrase[-1]) else ""
    if phrase[0].isdigit():
        before = r"(?<!\d|\d[.,]|(?<!\w)[-−]|(?<![\w.])\.)"
    if phrase[-1].isdigit():
        after = r"(?![.,]?\d)"
    return before + regex.escape(phrase) + after


def content_words(text: str) -> list[str]:
    """The words without their case, punctuation and English articles, unless that leaves none."""
    words = _WORD.findall(_DROPPED.sub("", plain(text).replace("−", "-")))
    return [word for word in words if word not in ARTICLES] or words or text.split()


def word_f1(given: list[str], wanted: list[str]) -> float:
    shared = (Counter(given) & Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted)) if shared else 0.0
