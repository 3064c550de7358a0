"""A candidate as a series of edits, each with its reason and its evidence."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise

from metaopt.formatting import count, percent
from metaopt.records import Attempt, Candidate, Outcome
from metaopt.report.model.record import Record

TRAILER = re.compile(r"\n+(Attempt|Inherited-From): (\d+)\s*\Z")


@dataclass(frozen=True)
class Edit:
    parent: Candidate
    commit: Candidate
    summary: str
    diagnosis: str
    attempt: Attempt | None = None  # that wrote it
    gate: Attempt | None = None  # that got it accepted, alone or in a stack
    inherited_from: str | None = None  # an earlier run

    @property
    def message(self) -> str:
        trailer = f"Attempt: {self.attempt.id}" if self.attempt else ""
        if self.inherited_from:
            trailer = f"Inherited-From: {self.inherited_from}"
        return "\n\n".join(filter(None, (self.summary, self.diagnosis, trailer)))

    @property
    def evidence(self) -> str:
        if self.inherited_from:
            return f"Accepted in run {self.inherited_from}, whose report holds the evidence."
        wrote, gate, said = self.attempt, self.gate, []
        if wrote and (wrote.fixed or wrote.broke):
            said.append(
                f"On train it fixed {count(len(wrote.fixed), 'task')} and broke {len(wrote.broke)}."
            )
        said += [self.why_kept, accepted(gate) if gate else "It has not passed the gate."]
        return " ".join(filter(None, said))

    @property
    def why_kept(self) -> str:
        """A note for an edit that was kept although the tasks named seem to say otherwise."""
        wrote = self.attempt
        if not wrote or wrote.outcome is not Outcome.KEPT or len(wrote.fixed) > len(wrote.broke):
            return ""
        return f"Kept even so: these are only the tasks that screening is sure of. {wrote.reason}"


def accepted(gate: Attempt) -> str:
    company = f" in a stack of {len(gate.parts)} edits" if len(gate.parts) > 1 else ""
    return (
        f"Accepted{company}, at {percent(gate.val)} on val (optimistic)"
        f" against {percent(gate.parent_val)} for its parent."
    )


def edits_of(record: Record, candidate: Candidate) -> list[Edit]:
    """The edits from the baseline down to `candidate`."""
    line = record.repo.lineage(candidate.id)
    on_line = {commit for commit, _ in line}
    # An edit may be part of several accepted stacks. The first on this line brought it in.
    gates = sorted(record.gates.values(), key=lambda gate: (gate.mutant in on_line, -gate.id))
    gate_of = {part: gate for gate in gates for part in gate.parts or (gate.id,)}
    edits = []
    for (parent, _), (commit, message) in pairwise(line):
        trailer = TRAILER.search(message)
        summary, _, diagnosis = TRAILER.sub("", message).strip().partition("\n")
        inherited = trailer[2] if trailer and trailer[1] == "Inherited-From" else None
        if trailer:
            wrote = None if inherited else record.attempt_named(trailer[2])
        else:
            wrote = record.attempt_that_made(commit)
        gate, diagnosis = (gate_of.get(wrote.id), wrote.diagnosis) if wrote else (None, diagnosis)
        edits.append(Edit(parent, commit, summary, diagnosis.strip(), wrote, gate, inherited))
    return edits


def inherited_edits(record: Record) -> list[Edit]:
    """The edits from the user's own files down to the baseline."""
    inherited = record.store.state.inherited
    return edits_of(record, inherited.tip) if inherited else []
