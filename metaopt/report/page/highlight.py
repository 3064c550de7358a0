"""A diff's lines as pieces of text, each with the classes that colour it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

import regex
from pygments.lexers import get_lexer_by_name
from pygments.token import Token, is_token_subtype
from rapidfuzz.distance import Indel, Postfix, Prefix

from metaopt.report.model.diffs import Line

LANGUAGES = {
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    **dict.fromkeys((".yml", ".yaml"), "yaml"),
    ".py": "python",
    ".ts": "typescript",
    ".sh": "bash",
    ".toml": "toml",
    ".go": "go",
    ".json": "json",
    ".jsonl": "json",
    ".rs": "rust",
}
CLASSES = {
    Token.Keyword: "keyword",
    Token.Name.Tag: "name",
    Token.Name.Function: "name",
    Token.Name.Class: "name",
    Token.Literal.String: "string",
    Token.Literal.Number: "digits",
    Token.Comment: "comment",
}
SYNTAX = ["", *dict.fromkeys(CLASSES.values())]
CHANGED = "changed"
# These scripts put no space between words, so each character counts as one.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
WORD = regex.compile(rf"[^\W{UNSPACED}]+|\s+|\X")
RUN = re.compile(rb"(.)\1*+", re.DOTALL)
ALIKE, LONG_MATCH = 0.5, 200  # A text that keeps this share, or these characters, was edited.
MOST_LEXED = 100_000  # characters of a hunk
MOST_COMPARED = 400_000_000  # pairs of words, each of which takes a bit of memory

Piece = tuple[str, str]  # classes and text
Span = tuple[int, int]


class HighlightedLine(NamedTuple):
    line: Line
    pieces: list[Piece]


def highlight(path: str, hunk: Sequence[Line]) -> list[HighlightedLine]:
    """A character's paint is its class's place in SYNTAX, plus len(SYNTAX) if it changed."""
    paints = [bytes(len(line.text)) for line in hunk]
    language = LANGUAGES.get(PurePosixPath(path).suffix)
    if language and sum(map(len, paints)) <= MOST_LEXED:
        for other_side in "+-":
            side = [n for n, line in enumerate(hunk) if line.sign != other_side]
            _share_out(paints, side, _syntax(language, _joined(hunk, side)))
    blocks = [list(block) for _, block in groupby(range(len(hunk)), lambda n: hunk[n].sign)]
    for old, new in pairwise(blocks):
        if (hunk[old[0]].sign, hunk[new[0]].sign) == ("-", "+"):
            changes = _changes(_joined(hunk, old), _joined(hunk, new))
            for side, spans in zip((old, new), changes, strict=False):
                paint = bytearray(b"\0".join(paints[number] for number in side))
                for start, end in spans:
                    paint[start:end] = bytes(shade + len(SYNTAX) for shade in paint[start:end])
                _share_out(paints, side, bytes(paint))
    return [
        HighlightedLine(line, list(_pieces(line.text, paint)))
        for line, paint in zip(hunk, paints, strict=True)
    ]


def _joined(hunk: Sequence[Line], numbers: list[int]) -> str:
    return "".join(f"{hunk[number].text}\n" for number in numbers)


def _share_out(paints: list[bytes], numbers: list[int], paint: bytes) -> None:
    """`paint` is for those lines, joined."""
    start = 0
    for number in numbers:
        length = len(paints[number])
        paints[number] = paint[start : start + length].ljust(length, b"\0")
        start += length + 1


def _syntax(language: str, text: str) -> bytes:
    paint = bytearray()
    for _, token, value in get_lexer_by_name(language).get_tokens_unprocessed(text):
        kinds = (CLASSES[kind] for kind in CLASSES if is_token_subtype(token, kind))
        paint += bytes([SYNTAX.index(next(kinds, ""))]) * len(value)
    return bytes(paint)


def _changes(old: str, new: str) -> list[list[Span]]:
    """On each side, the characters of the words that changed. None, for an outright rewrite."""
    words = WORD.findall(old), WORD.findall(new)
    offsets = [[0, *accumulate(map(len, side))] for side in words]
    same = [
        [(side[start], side[start + size]) for side, start in zip(offsets, starts, strict=True)]
        for *starts, size in _matches(*words)
    ]
    # A lone space or character between changed words is no likeness.
    same = [spans for spans in same if not spans[0][0] or spans[0][1] - spans[0][0] > 1]
    lengths = [end - start for (start, end), _ in same]
    if sum(lengths) < ALIKE * min(len(old), len(new)) and max(lengths, default=0) < LONG_MATCH:
        return []
    return [
        [(a[1], b[0]) for a, b in pairwise([(0, 0), *(s[n] for s in same), (len(text), 0)])]
        for n, text in enumerate((old, new))
    ]


def _matches(old: list[str], new: list[str]) -> list[tuple[int, int, int]]:
    """Where each shared run of words starts on either side, and its length."""
    head = Prefix.similarity(old, new)
    tail = Postfix.similarity(old[head:], new[head:])
    if (len(old) - head - tail) * (len(new) - head - tail) > MOST_COMPARED:
        return [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    return [
        (block.a, block.b, block.size) for block in Indel.editops(old, new).as_matching_blocks()
    ]


def _pieces(text: str, paint: bytes) -> Iterator[Piece]:
    for run in RUN.finditer(paint):
        is_changed, kind = divmod(paint[run.start()], len(SYNTAX))
        yield f"{SYNTAX[kind]} {CHANGED * is_changed}".strip(), text[run.start() : run.end()]
