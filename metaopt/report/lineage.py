"""The population as a tree, with the other attempts as its leaves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from metaopt.records import Attempt, Outcome
from metaopt.report.record import Record

NAMED_PARTS = 3
REASON_CHARS = 400  # more than any view shows of it


class Node(NamedTuple):
    id: str | None  # none for an attempt that made no edit
    parent: str | None
    attempt: int | None
    outcome: str
    val: float | None
    summary: str
    reason: str = ""

    @property
    def is_candidate(self) -> bool:
        return self.outcome in ("baseline", Outcome.ACCEPTED, "pruned", "edited")


def nodes_of(record: Record, every_attempt: bool = False) -> list[Node]:
    """The baseline first, and a parent always before its children."""
    root = record.baseline.id
    nodes = [Node(root, None, None, "baseline", record.val(record.baseline), "")]
    known = {root}
    for commit, member in record.members.items():
        if gate := record.gates.get(member.attempt or 0):
            parent = gate.parent.id if gate.parent.id in known else root
            summary = _stack_summary(record, gate) if gate.parts else gate.summary
            nodes.append(Node(commit, parent, gate.id, gate.outcome, member.val, summary))
            known.add(commit)
    for commit, made in record.derived.items():
        if commit not in known:
            parent = made.parent if made.parent in known else root
            nodes.append(Node(commit, parent, None, made.how, made.val, made.summary))
            known.add(commit)
    if every_attempt:
        for a in record.store.history():
            if a.outcome != Outcome.ACCEPTED:
                parent, outcome = a.parent if a.parent in known else root, record.outcome(a.outcome)
                reason = a.reason[:REASON_CHARS]
                nodes.append(Node(a.mutant, parent, a.id, outcome, a.val, a.summary, reason))
    return nodes


def _stack_summary(record: Record, gate: Attempt) -> str:
    """Names the edits that its parent lacks."""
    parent = record.members.get(gate.parent.id)
    below = record.gates.get(parent.attempt or 0) if parent else None
    held = set(below.parts if below else ())
    new = [part for part in gate.parts if part not in held]
    named = "; ".join(record.store.attempt(part).summary for part in new[:NAMED_PARTS])
    if len(gate.parts) == 1 or not new:
        return named or gate.summary
    more = "; …" * (len(new) > NAMED_PARTS)
    return gate.summary + f", {len(new)} new" * bool(held) + f": {named}{more}"


def ancestors(nodes: list[Node], commit: str | None) -> list[str]:
    """`commit` first, and the baseline last."""
    parents = {node.id: node.parent for node in nodes if node.is_candidate}
    line = []
    while commit:
        line.append(commit)
        commit = parents.get(commit)
    return line


def draw_tree(nodes: list[Node], best: str) -> Iterator[tuple[str, Node]]:
    """Each node after its branch lines. One child stays in its parent's column, as in git."""
    trunk = set(ancestors(nodes, best))
    children: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        children[node.parent].append(node)
    waiting = [("", "", nodes[0])]
    while waiting:
        lead, indent, node = waiting.pop()
        yield lead, node
        below = children[node.id] if node.is_candidate else []
        heirs = [child for child in below if child.outcome == Outcome.ACCEPTED]
        heir = max(reversed(heirs), key=lambda child: child.id in trunk, default=None)
        if heir:
            waiting.append((indent, indent, heir))
        for place, child in enumerate(reversed([c for c in below if c is not heir])):
            branch, under = ("├─", "│ ") if heir or place else ("└─", "  ")
            waiting.append((indent + branch, indent + under, child))
