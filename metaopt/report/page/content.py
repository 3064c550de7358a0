"""What the page says, gathered from the record."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from metaopt.git.files import decode
from metaopt.records import Attempt, Candidate
from metaopt.report.model.dependents import dependents
from metaopt.report.model.diffs import FileDiff, diff_text, parse_diff
from metaopt.report.model.edits import Edit, shipped_edits
from metaopt.report.model.effects import Answers
from metaopt.report.model.flags import Flag, flags_for
from metaopt.report.model.lineage import Node
from metaopt.report.model.measures import candidate_bytes
from metaopt.report.model.record import Record
from metaopt.report.page.folding import Block, fold_hunks
from metaopt.store import RunFolder
from metaopt.store.activity import ACTIVITY
from metaopt.store.database import Usage

T = TypeVar("T")

LISTED_CANDIDATES, LISTED_ATTEMPTS = 25, 200
MOST_MERGED = 24  # edits; to find what each needs takes a merge for every pair of them
# A saved page holds every change whole, and about this many characters of the rest.
ROOM_FOR_ANSWERS, ROOM_FOR_CONTEXT = 6_000_000, 1_000_000
LARGEST_SHARE = 0.05  # of the room that is left, so that one long text does not take it all


class Gap(NamedTuple):
    """Lines that did not change, before a hunk or after the last. They count from 0."""

    start: int
    end: int


class ShownFile(NamedTuple):
    diff: FileDiff
    parts: list[Gap | Block]
    blob: str  # the file after the change


class Change(NamedTuple):
    files: list[ShownFile]
    flags: list[Flag]


class ShownEdit(NamedTuple):
    edit: Edit
    change: Change
    dependents: list[Edit]


class ShownStep(NamedTuple):
    """The edits that passed the gate together."""

    gate: Attempt | None
    edits: list[ShownEdit]


class OtherAttempts(NamedTuple):
    pending: list[Attempt]  # kept, and not yet judged
    tried: list[Attempt]  # the newest first
    tried_in_all: int
    oldest: int  # of those that were looked at


class Contender(NamedTuple):
    node: Node
    usage: Usage
    bytes: int
    marks: list[str]


class Room:
    """Keeps a saved page small enough to open and to mail, however long the run was."""

    def __init__(self, characters: float) -> None:
        self._left = characters

    def fits(self, characters: int) -> bool:
        if does := characters <= LARGEST_SHARE * self._left:
            self._left -= characters
        return does


class Content:
    """The parts of the page that are slow to gather."""

    def __init__(self, record: Record, is_live: bool) -> None:
        self.answers = Answers(record)
        self.room_for_answers = Room(math.inf if is_live else ROOM_FOR_ANSWERS)
        self.room_for_context = Room(ROOM_FOR_CONTEXT)
        self._record = record
        self._memory = _memory_of(record.folder)

    def steps(self) -> list[ShownStep]:
        """Every edit that an export of the best candidate holds."""
        record, edits = self._record, shipped_edits(self._record, self._record.best)
        own = [edit for edit in edits if edit.attempt]
        merged = own if len(own) <= MOST_MERGED else []
        needs = self._recall(record.best, lambda: dependents(record, merged))
        shown = (
            ShownEdit(e, self.change(e.parent, e.commit, e.attempt), needs.get(e.name, []))
            for e in edits
        )
        steps = groupby(shown, lambda one: (one.edit.gate, one.edit.inherited_from))
        return [ShownStep(gate, list(together)) for (gate, _), together in steps]

    def change(self, before: Candidate, after: Candidate, attempt: Attempt | None) -> Change:
        def gather() -> Change:
            record = self._record
            files = parse_diff(diff_text(record.repo, before.tree, after.tree))
            flags = flags_for(record, before.tree, after.tree, files, attempt)
            return Change([self._shown(file, after) for file in files], flags)

        return self._recall((before, after), gather)

    def lines(self, blob: str, start: int = 0, end: int | None = None) -> list[str]:
        text = decode(self._record.repo.read(blob)).replace("\r\n", "\n")
        return text.removesuffix("\n").split("\n")[start:end]

    def _shown(self, file: FileDiff, after: Candidate) -> ShownFile:
        entry = self._record.repo.entry(after.tree, file.path)
        length = len(self.lines(entry.sha)) if entry and file.hunks else 0
        return ShownFile(file, list(_parts(file, length)), entry.sha if entry else "")

    def _recall(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._memory:
            self._memory[key] = make()
        made: T = self._memory[key]
        return made


@lru_cache(maxsize=1)
def _memory_of(folder: RunFolder) -> dict[Hashable, Any]:
    """Commits never change, so each rendering of a run's page leaves its diffs for the next."""
    return {}


def _parts(file: FileDiff, length: int) -> Iterator[Gap | Block]:
    """The file from its first line to its last, which is line `length`."""
    reached = 0
    for hunk, blocks in zip(file.hunks, fold_hunks(file.path, file.hunks), strict=True):
        numbers = [line.number for line in hunk if line.sign != "-"] or [1, length]
        if length and numbers[0] - 1 > reached:
            yield Gap(reached, numbers[0] - 1)
        yield from blocks
        reached = numbers[-1]
    if length > reached:
        yield Gap(reached, length)


def attempts_beside(record: Record, steps: list[ShownStep], oldest: int | None) -> OtherAttempts:
    """The attempts that are no part of the steps. A live page keeps the rows that it has."""
    store, total = record.store, record.store.count_attempts()
    shipped = {shown.edit.attempt for step in steps for shown in step.edits}
    shipped = (shipped | {step.gate for step in steps}) - {None}
    activity = store.load(ACTIVITY) if record.status == "running" else None
    kept = {*(activity.screening.kept if activity and activity.screening else ())}
    kept |= {attempt.id for attempt in record.unjudged}
    pending = [attempt for attempt in map(store.attempt, sorted(kept)) if attempt not in shipped]
    oldest = max(oldest or total + 1 - LISTED_ATTEMPTS, 1)
    placed, recent = {*shipped, *pending}, store.attempts(last=max(total + 1 - oldest, 0))
    tried = [attempt for attempt in reversed(recent) if attempt not in placed]
    return OtherAttempts(pending, tried, total - len(placed), oldest)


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
