"""The statistics that filters measure.

`lang` and `tokenization` stand in published recipes. With tokenization off, they change nothing.
"""

from __future__ import annotations

import heapq
import math
import re
import string
from collections import Counter
from typing import Literal

from pydantic import PositiveInt

from metaopt.cdr.operators.prose import SYMBOLS
from metaopt.cdr.operators.registry import register_filter

_TOKEN = re.compile("[^ \t\n]+")
_TRIMMED = string.punctuation + string.digits + string.whitespace + SYMBOLS


@register_filter("alphanumeric_filter", unit="ratio", low=0.25, calibrated="min")
def alphanumeric_ratio(text: str, tokenization: Literal[False] = False) -> float:
    return sum(map(str.isalnum, text)) / max(len(text), 1)


@register_filter("average_line_length_filter", unit="len", low=10)
def average_line_length(text: str) -> float:
    return len(text) / max(len(text.splitlines()), 1)


@register_filter("maximum_line_length_filter", unit="len", low=10)
def maximum_line_length(text: str) -> int:
    return max(map(len, text.splitlines()), default=0)


@register_filter("text_length_filter", unit="len", low=10, calibrated="min")
def text_length(text: str) -> int:
    return len(text)


@register_filter("words_num_filter", unit="num", low=10, calibrated="min")
def word_count(text: str, lang: str = "en", tokenization: Literal[False] = False) -> int:
    return len(_words(text))


@register_filter("character_repetition_filter", unit="ratio", high=0.5)
def character_repetition(text: str, rep_len: PositiveInt = 10) -> float:
    grams = Counter([text[i : i + rep_len] for i in range(len(text) - rep_len + 1)])
    repeated = [count for count in grams.values() if count > 1]
    return sum(heapq.nlargest(math.isqrt(len(grams)), repeated)) / max(grams.total(), 1)


@register_filter("word_repetition_filter", unit="ratio", high=0.5)
def word_repetition(
    text: str, rep_len: PositiveInt = 10, lang: str = "en", tokenization: Literal[False] = False
) -> float:
    words = _words(text.lower())
    grams = Counter(" ".join(words[i : i + rep_len]) for i in range(len(words) - rep_len + 1))
    return sum(count for count in grams.values() if count > 1) / max(grams.total(), 1)


def _words(text: str) -> list[str]:
    return [word for token in _TOKEN.findall(text) if (word := token.strip(_TRIMMED))]
