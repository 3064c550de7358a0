"""A diff's lines as pieces of text, each with the classes that colour it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from pygments.lexers import get_lexer_by_name
from pygments.token import Token, is_token_subtype
from rapidfuzz.distance import Indel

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
WORD = re.compile(r"\w+|\s+|.")
ALIKE = 0.5


class HighlightedLine(NamedTuple):
    line: Line
    pieces: list[tuple[str, str]]  # classes and text


def highlight(path: str, hunk: Sequence[Line]) -> list[HighlightedLine]:
    classes = [[""] * len(line.text) for line in hunk]  # for each character
    if language := LANGUAGES.get(PurePosixPath(path).suffix):
        for other_side in "+-":
            side = [n for n, line in enumerate(hunk) if line.sign != other_side]
            _paint(classes, side, _syntax(language, _joined(hunk, side)))
    blocks = [list(block) for _, block in groupby(range(len(hunk)), lambda n: hunk[n].sign)]
    for old, new in pairwise(blocks):
        if (hunk[old[0]].sign, hunk[new[0]].sign) == ("-", "+"):
            marks = _changed_words(_joined(hunk, old), _joined(hunk, new))
            for side, marked in zip((old, new), marks, strict=False):
                _paint(classes, side, marked)
    return [
        HighlightedLine(line, _pieces(line.text, own))
        for line, own in zip(hunk, classes, strict=True)
    ]


def _joined(hunk: Sequence[Line], numbers: list[int]) -> str:
    return "".join(f"{hunk[number].text}\n" for number in numbers)


def _paint(classes: list[list[str]], numbers: list[int], paint: Iterator[str]) -> None:
    """Applies `paint`, which has a class for each character of those lines, joined."""
    for number in numbers:
        classes[number] = [f"{old} {next(paint, '')}".strip() for old in classes[number]]
        next(paint, "")


def _syntax(language: str, text: str) -> Iterator[str]:
    for _, token, value in get_lexer_by_name(language).get_tokens_unprocessed(text):
        kinds = (CLASSES[kind] for kind in CLASSES if is_token_subtype(token, kind))
        yield from [next(kinds, "")] * len(value)


def _changed_words(old: str, new: str) -> list[Iterator[str]]:
    """Marks the words that changed, unless the text was rewritten outright."""
    words = WORD.findall(old), WORD.findall(new)
    marks = [["changed"] * len(side) for side in words]
    same = 0
    for block in Indel.editops(*words).as_matching_blocks():
        shared = "".join(words[0][block.a : block.a + block.size])
        if shared != " ":  # a lone space between changed words is no likeness
            same += len(shared)
            for side, start in zip(marks, (block.a, block.b), strict=True):
                side[start : start + block.size] = [""] * block.size
    if same < ALIKE * min(len(old), len(new)):
        return []
    return [
        (mark for word, mark in zip(side, marked, strict=True) for _ in word)
        for side, marked in zip(words, marks, strict=True)
    ]


def _pieces(text: str, classes: list[str]) -> list[tuple[str, str]]:
    pieces, start = [], 0
    for name, run in groupby(classes):
        pieces.append((name, text[start : (start := start + len(list(run)))]))
    return pieces
