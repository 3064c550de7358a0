"""The words of a text, as searches for leaks and duplicates compare them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"  # a character counts as a word
_WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def plain(text: str) -> str:
    """The text without the case, widths, spacing and invisible marks that could hide a phrase."""
    visible = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return " ".join(visible.casefold().replace("’", "'").split())


def words(text: str) -> list[str]:
    return _WORD.findall(_INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).casefold())


def phrases(tokens: Sequence[str], length: int) -> list[str]:
    """Each run of `length` words."""
    return [" ".join(tokens[start : start + length]) for start in range(len(tokens) - length + 1)]
