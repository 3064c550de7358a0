"""The population as a tree, with the other attempts as its leaves."""

from __future__ import annotations

from typing import NamedTuple

from metaopt.records import Attempt, Outcome
from metaopt.report.model.record import Record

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
    """The tree's nodes: the baseline first, and a parent always before its children."""
    root = record.baseline.id
    nodes = [Node(root, None, None, "baseline", record.val(record.baseline), "")]
    known = {root}
    for commit, member in record.members.items():
        if gate := record.gates.get(member.attempt or 0):
            parent = gate.parent.id if gate.parent.id in known else root
            summary = _stack_summary(record, gate) if gate.parts else gate.summary
            nodes.append(Node(commit, parent, gate.id, str(gate.outcome), member.val, summary))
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
    new = record.added_by(gate)
    named = "; ".join(f"#{n} {record.store.attempt(n).summary}" for n in new[:NAMED_PARTS])
    if not new:
        return gate.summary
    more = "; …" if len(new) > NAMED_PARTS else ""
    added = f", {len(new)} new" if len(new) < len(gate.parts) else ""
    return f"{gate.summary}{added}: {named}{more}"


def ancestors(nodes: list[Node], commit: str | None) -> list[str]:
    """The line of candidates from `commit` back to the baseline."""
    parents = {node.id: node.parent for node in nodes if node.is_candidate}
    line = []
    while commit:
        line.append(commit)
        commit = parents.get(commit)
    return line
