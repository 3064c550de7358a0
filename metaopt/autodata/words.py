"""The words of a text, as the filter and the search for duplicates compare them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from metaopt.coeval import duplicates

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def plain(text: str) -> str:
    """Without the case, widths, spacing and invisible marks that could hide a phrase."""
    visible = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return " ".join(visible.casefold().replace("’", "'").split())


def words(text: str) -> list[str]:
    return duplicates.words(plain(text))


def phrases(tokens: Sequence[str], length: int) -> list[str]:
    """Each run of `length` words."""
    return [" ".join(tokens[start : start + length]) for start in range(len(tokens) - length + 1)]
