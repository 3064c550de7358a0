"""The mapper that expands LaTeX macros."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import regex

from metaopt.cdr.operators.patterns import Allowance
from metaopt.cdr.operators.registry import register_mapper

_NAME = r"(\\[a-zA-Z0-9]++)"
_OPENERS = [
    regex.compile(rf"\\newcommand\*?\{{{_NAME}\}}\{{"),
    regex.compile(rf"\\def\s*+{_NAME}\s*+\{{"),
]
_NAMES = re.compile(_NAME)
# Adjoining names and the character after them. No expansion reaches beyond such a cluster.
_CLUSTER = re.compile(r"\\[\\a-zA-Z0-9]*+.?", re.DOTALL)
_PASS_COST = 10  # in characters, so that long chains of short macros use up the allowance too


@register_mapper("expand_macro_mapper")
def expand_macro(text: str) -> str:
    """Defined as one pass over the document per macro, and computed per distinct cluster."""
    values = dict(pair for opener in _OPENERS for pair in _definitions(opener, text))
    names = list(values)
    ranks = {name: rank for rank, name in enumerate(names)}
    allowance = Allowance(text, "macros expand into each other")

    @cache
    def expand(cluster: str) -> str:
        done = -1
        while True:
            parts = _NAMES.split(cluster)
            due = [rank for name in parts[1::2] if (rank := ranks.get(name, -1)) > done]
            if not due:
                return cluster
            done = min(due)
            name = names[done]
            allowance.spend(_PASS_COST * len(parts) + parts.count(name) * len(values[name]))
            allowance.spend(len(cluster))
            cluster = _substitute(parts, name, values[name])

    def expanded(match: re.Match[str]) -> str:
        allowance.spend(len(result := expand(match[0])))
        return result

    return _CLUSTER.sub(expanded, text) if values else text


def _definitions(opener: regex.Pattern[str], text: str) -> Iterator[tuple[str, str]]:
    """Each name with its value, which runs to a brace that ends the line."""
    line_end = taken = -1
    for match in opener.finditer(text):
        if match.end() > line_end and (line_end := text.find("\n", match.end())) < 0:
            line_end = len(text)
        if match.start() > taken and text.endswith("}", match.end(), line_end):
            yield match[1], text[match.end() : line_end - 1]
            taken = line_end


def _substitute(parts: list[str], name: str, value: str) -> str:
    """`parts` alternates other text and names. A use consumes the character that follows it."""
    consumed = False
    for index in range(1, len(parts), 2):
        gap = parts[index + 1]
        used: bool = parts[index] == name and not consumed and bool(gap or index + 2 < len(parts))
        if used:
            parts[index] = value
        consumed = used and not gap
    return "".join(parts)
