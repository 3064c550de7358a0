"""Which parts of a diff start folded. Folds go around the changes, and each one opens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from metaopt.report.model.diffs import Line
from metaopt.report.page.highlight import CHANGED, Piece, highlight

LONG_RUN = 80  # lines that are all added or all removed
LINES_PER_FILE = 300
CONTEXT_CHARS = 120  # of a long line, on each side of a change
NEW_CHARS = 1500  # at each end of a long change
LEAST_LINES, LEAST_CHARS = 10, 160  # It is not worth a click to see fewer.


class Stretch(NamedTuple):
    """Part of a line."""

    pieces: list[Piece]
    folded: int = 0  # its characters, if it starts folded


class Block(NamedTuple):
    lines: list[tuple[Line, list[Stretch]]]
    is_folded: bool


def fold_hunks(path: str, hunks: Sequence[Sequence[Line]]) -> list[list[Block]]:
    """Each file has its own room, so that a large one hides no other."""
    room, folded = LINES_PER_FILE, []
    for hunk in hunks:
        marked = []
        for _, same in groupby(highlight(path, hunk), lambda one: one.line.sign):
            run = list(same)
            shown = max(min(LONG_RUN, room), 0)
            shown = len(run) if room > 0 and len(run) < shown + LEAST_LINES else shown
            room -= shown
            for place, (line, pieces) in enumerate(run):
                has_changes = any(CHANGED in classes for classes, _ in pieces)
                # In a long rewrite, a line that is partly the same is where to look.
                is_pointed = has_changes and len(pieces) > 1 and room > 0 and place >= shown
                room -= is_pointed
                stretches = fold_line(pieces, is_new=line.sign != " " and not has_changes)
                marked.append((place >= shown and not is_pointed, (line, stretches)))
        blocks = groupby(marked, lambda one: one[0])
        folded.append([Block([line for _, line in lines], hide) for hide, lines in blocks])
    return folded


def fold_line(pieces: list[Piece], is_new: bool) -> list[Stretch]:
    """`is_new` says that the whole line is a change, though no word of it is marked."""
    runs = [(new, list(run)) for new, run in groupby(pieces, lambda p: is_new or CHANGED in p[0])]
    stretches = []
    for place, (is_change, run) in enumerate(runs):
        length = sum(len(text) for _, text in run)
        head = tail = NEW_CHARS if is_change else CONTEXT_CHARS
        if not is_change and place == len(runs) - 1:
            tail = 0
        if (hidden := length - head - tail) < LEAST_CHARS:
            stretches.append(Stretch(run))
        else:
            stretches += [
                Stretch(list(_between(run, 0, head))),
                Stretch(list(_between(run, head, length - tail)), hidden),
                Stretch(list(_between(run, length - tail, length))),
            ]
    return stretches


def _between(pieces: list[Piece], start: int, end: int) -> Iterator[Piece]:
    for classes, text in pieces:
        if part := text[max(start, 0) : max(end, 0)]:
            yield classes, part
        start, end = start - len(text), end - len(text)
