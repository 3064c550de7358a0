"""The prompts, and the words of a text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from metaopt.coeval import overlap
from metaopt.text import fill

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def prompt(name: str, /, **values: object) -> str:
    return fill(Path(__file__).parent / "prompts" / f"{name}.md", **values)


def plain(text: str) -> str:
    """Without the case, widths, spacing and invisible marks that could hide a phrase."""
    visible = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return " ".join(visible.casefold().replace("’", "'").split())


def words(text: str) -> list[str]:
    return overlap.words(plain(text))


def phrases(tokens: Sequence[str], length: int) -> list[str]:
    """Each run of `length` words."""
    return [" ".join(tokens[start : start + length]) for start in range(len(tokens) - length + 1)]
