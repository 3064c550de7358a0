"""The mapper that expands LaTeX macros."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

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
_CLUSTER = re.compile(r"(\\[\\a-zA-Z0-9]*+.?)", re.DOTALL)
_PIECE_COST = 10  # in characters, since a piece takes that much longer than copying one does


class _Piece(NamedTuple):
    text: str
    due: int | None  # the next pass that finds its macro here


@register_mapper("expand_macro_mapper")
def expand_macro(text: str) -> str:
    values = dict(pair for opener in _OPENERS for pair in _definitions(opener, text))
    return _Expansion(values, text).result() if values else text


class _Expansion:
    """Macro expansion, defined as one pass per macro and computed per distinct cluster."""

    def __init__(self, values: dict[str, str], text: str) -> None:
        self._macros = list(values.items())
        self._ranks = {name: rank for rank, name in enumerate(values)}
        self._text = text
        self._allowance = Allowance(text, "macros expand into each other")

    def result(self) -> str:
        """Expand with an explicit stack, since macros may chain deeper than Python recurses."""
        whole = _Piece(self._text, -1)
        known: dict[_Piece, str] = {}
        waiting = {whole: self._pieces(self._text, -1)}
        stack = [whole]
        while stack:
            piece = stack.pop()
            if piece in waiting:
                parts = waiting[piece]
                if unknown := {p for p in parts if p.due is not None and p not in known}:
                    stack += [piece, *unknown]
                    continue
                texts = [known.get(part, part.text) for part in waiting.pop(piece)]
                self._allowance.spend(sum(map(len, texts)))
                known[piece] = "".join(texts)
            elif piece not in known:
                waiting[piece] = self._after_pass(piece)
                stack.append(piece)
        return known[whole]

    def _after_pass(self, piece: _Piece) -> list[_Piece]:
        assert piece.due is not None
        name, value = self._macros[piece.due]
        parts = _NAMES.split(piece.text)
        cost = len(value) + _PIECE_COST * value.count("\\")
        self._allowance.spend(len(piece.text) + _PIECE_COST * len(parts) + parts.count(name) * cost)
        return self._pieces(_substitute(parts, name, value), piece.due)

    def _pieces(self, text: str, done: int) -> list[_Piece]:
        def piece(part: str) -> _Piece:
            ranks = (self._ranks.get(name, -1) for name in _NAMES.findall(part))
            return _Piece(part, min((rank for rank in ranks if rank > done), default=None))

        parts = _CLUSTER.split(text)
        distinct = {part: piece(part) for part in set(parts)}
        return [distinct[part] for part in parts if part]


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
