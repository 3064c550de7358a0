"""A few lines that show where an answer leaves its reference."""

from __future__ import annotations

import re

from rapidfuzz.distance import Indel

from metaopt.cdr.metrics import normalize

_TOKEN = re.compile(r"\w+|.", re.DOTALL)
_CONTEXT = 4  # tokens
_MOST_PLACES = 3
_MOST_TOKENS = 20_000  # compared, from the first difference on
_WIDTH = 160


def short_diff(expected: str, given: str) -> str:
    """Differences that the scorer forgives are left out."""
    wanted, got = _TOKEN.findall(normalize(expected)), _TOKEN.findall(normalize(given))
    same = next((i for i, (a, b) in enumerate(zip(wanted, got, strict=False)) if a != b), None)
    start = max((min(len(wanted), len(got)) if same is None else same) - _CONTEXT, 0)
    wanted, got = wanted[start : start + _MOST_TOKENS], got[start : start + _MOST_TOKENS]
    places: list[list[int]] = []
    for tag, wanted_from, wanted_to, got_from, got_to in Indel.opcodes(wanted, got).as_list():
        if tag == "equal":
            continue
        if places and wanted_from - places[-1][1] <= 2 * _CONTEXT:
            places[-1][1::2] = wanted_to, got_to
        else:
            places.append([wanted_from, wanted_to, got_from, got_to])
    lines = [
        f"expected {_stretch(wanted, *place[:2])}\n     got {_stretch(got, *place[2:])}"
        for place in places[:_MOST_PLACES]
    ]
    if len(places) > _MOST_PLACES:
        lines.append(f"and {len(places) - _MOST_PLACES} more places")
    return "\n".join(lines)


def _stretch(tokens: list[str], start: int, end: int) -> str:
    return excerpt("".join(tokens[max(start - _CONTEXT, 0) : end + _CONTEXT]))


def excerpt(text: str) -> str:
    return repr(text if len(text) <= _WIDTH else f"{text[: _WIDTH - 50]}…{text[-50:]}")
