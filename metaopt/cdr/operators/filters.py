"""The statistics that filters measure.

`lang` and `tokenization` stand in published recipes. With tokenization off, they change nothing.
"""

from __future__ import annotations

import math
import re
import string
from collections import Counter
from typing import Literal

from pydantic import PositiveInt

from metaopt.cdr.operators.prose import SYMBOLS
from metaopt.cdr.operators.registry import register_filter

_LETTER = f"[^{re.escape(string.punctuation + string.digits + string.whitespace + SYMBOLS)}]"
_WORD = re.compile(f"{_LETTER}(?:[^ \t\n]*{_LETTER})?")  # a token, from first letter to last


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
    return len(_WORD.findall(text))


@register_filter("character_repetition_filter", unit="ratio", high=0.5)
def character_repetition(text: str, rep_len: PositiveInt = 10) -> float:
    """Runs of `rep_len` characters are told apart by a 64-bit hash, which is faster to count."""
    import numpy as np

    if len(text) < rep_len:
        return 0.0
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.uint64)
    weights = np.random.default_rng(0).integers(2**64, size=rep_len, dtype=np.uint64)
    hashes = np.lib.stride_tricks.sliding_window_view(codes, rep_len) @ weights
    counts = np.unique(hashes, return_counts=True)[1]
    commonest = np.sort(counts[counts > 1])[-math.isqrt(len(counts)) :]
    return int(commonest.sum()) / len(hashes)


@register_filter("word_repetition_filter", unit="ratio", high=0.5)
def word_repetition(
    text: str, rep_len: PositiveInt = 10, lang: str = "en", tokenization: Literal[False] = False
) -> float:
    words = _WORD.findall(text.lower())
    if len(words) < rep_len:
        return 0.0
    grams = Counter(zip(*(words[start:] for start in range(rep_len)), strict=False))
    return sum([count for count in grams.values() if count > 1]) / grams.total()
