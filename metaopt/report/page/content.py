"""What the page says, gathered from the record. It stays bounded however long the run was."""

from __future__ import annotations

import math
from itertools import groupby
from typing import NamedTuple

from metaopt.records import Attempt, Candidate
from metaopt.report.model.cases import Effects, train_effects, val_effects
from metaopt.report.model.diffs import FileDiff, Line, diff_text, parse_diff
from metaopt.report.model.edits import Edit, edits_of, inherited_edits
from metaopt.report.model.flags import Flag, flags_for
from metaopt.report.model.lineage import Node
from metaopt.report.model.measures import candidate_bytes
from metaopt.report.model.record import Record
from metaopt.report.page.highlight import HighlightedLine, highlight
from metaopt.store.database import Usage

CASES = 3  # of each kind, shown with their answers
FEW_EDITS = 12  # past this many, each gets less room
ROOM, LINE_CHARACTERS = 30_000, 4000  # characters of one diff, and of one line in it
LISTED_CANDIDATES = 25


class ShownFile(NamedTuple):
    diff: FileDiff
    hunks: list[list[HighlightedLine]]
    left_out: int  # lines


class Change(NamedTuple):
    files: list[ShownFile]
    flags: list[Flag]


class ShownEdit(NamedTuple):
    edit: Edit
    change: Change
    on_train: Effects | None


class ShownStep(NamedTuple):
    """The edits that passed the gate together."""

    gate: Attempt | None
    edits: list[ShownEdit]
    on_val: Effects | None


class Contender(NamedTuple):
    node: Node
    usage: Usage
    bytes: int
    marks: list[str]


def change_of(
    record: Record, before: Candidate, after: Candidate, attempt: Attempt | None, room: int = ROOM
) -> Change:
    files = parse_diff(diff_text(record.repo, before.tree, after.tree))
    shown = []
    for file in files:
        hunks = []
        for hunk in file.hunks:
            lines = [line for line in map(_cut, hunk) if (room := room - len(line.text) - 30) > 0]
            hunks += [highlight(file.path, lines)] if lines else []
        shown.append(ShownFile(file, hunks, sum(map(len, file.hunks)) - sum(map(len, hunks))))
    return Change(shown, flags_for(record, before.tree, after.tree, files, attempt))


def steps_to(record: Record, candidate: Candidate) -> list[ShownStep]:
    """Every edit that an export of `candidate` holds."""
    edits = [*inherited_edits(record), *edits_of(record, candidate)]
    return [
        ShownStep(
            gate,
            [_shown_edit(record, edits, edits.index(edit)) for edit in together],
            val_effects(record, gate, _cases(edits)) if gate else None,
        )
        for gate, together in groupby(edits, lambda edit: edit.gate)
    ]


def contenders(record: Record, nodes: list[Node], val_tasks: int) -> list[Contender]:
    """The highest candidates by val, then the baseline."""
    if not record.members:
        return []
    ranked = sorted(nodes[1:], key=lambda node: (node.id != record.best.id, -(node.val or 0)))
    rows = []
    for node in (*ranked[:LISTED_CANDIDATES], nodes[0]):
        candidate = record.candidate(node.id or "")
        size = candidate_bytes(record, candidate)
        rows.append(
            Contender(
                node, record.store.usage(candidate.tree, "val"), size, record.names(candidate)
            )
        )
    if thrifty := cheapest_as_good(rows, val_tasks):
        thrifty.marks.append("cheapest about as good")
    return rows


def cheapest_as_good(rows: list[Contender], val_tasks: int) -> Contender | None:
    """The cheapest row within a standard error of the first on val, and above the baseline."""
    best, baseline = rows[0].node.val or 0.0, rows[-1].node.val or 0.0
    floor = best - math.sqrt(best * (1 - best) / val_tasks)
    close = [row for row in rows if (val := row.node.val or 0.0) >= floor and val > baseline]
    return min(
        close,
        key=lambda row: (row.usage.dollars or 0, row.usage.calls or 0, row.bytes),
        default=None,
    )


def _shown_edit(record: Record, edits: list[Edit], place: int) -> ShownEdit:
    edit, wrote = edits[place], edits[place].attempt
    around = [e.parent.tree for e in edits[place::-1]], [e.commit.tree for e in edits[place:]]
    on_train = train_effects(record, wrote, _cases(edits), around) if wrote else None
    room = ROOM if len(edits) <= FEW_EDITS else ROOM // 3
    return ShownEdit(edit, change_of(record, edit.parent, edit.commit, wrote, room), on_train)


def _cases(edits: list[Edit]) -> int:
    return CASES if len(edits) <= FEW_EDITS else 1


def _cut(line: Line) -> Line:
    if (more := len(line.text) - LINE_CHARACTERS) <= 0:
        return line
    return line._replace(text=f"{line.text[:LINE_CHARACTERS]} [and {more:,} more characters]")
