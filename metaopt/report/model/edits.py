"""A candidate as a series of edits, each with its reason and its evidence."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from metaopt.errors import InputError
from metaopt.formatting import SHORT, count, one_line, percent
from metaopt.objective import Objective
from metaopt.records import Attempt, Candidate, Outcome
from metaopt.report.model.record import Record

VERBS = {"pass_rate": ("fixed", "broke"), "score": ("improved", "worsened")}  # for a task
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
    effects: str = ""  # on train
    acceptance: str = "It has not passed the gate."

    @property
    def name(self) -> str:
        return name_of(self.json())

    def json(self) -> dict[str, Any]:
        number = self.attempt and self.attempt.id
        return {"id": self.commit.id, "attempt": number, "summary": self.summary}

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
        return " ".join(filter(None, (self.effects, self.why_kept, self.acceptance)))

    @property
    def why_kept(self) -> str:
        """The screen's reason, where the tasks that it names do not give it."""
        wrote = self.attempt
        if wrote and wrote.outcome is Outcome.KEPT and wrote.measured:
            return wrote.reason
        if not wrote or wrote.outcome is not Outcome.KEPT or len(wrote.fixed) > len(wrote.broke):
            return ""
        if (wrote.measured or 0) > 0:
            return wrote.reason
        if not wrote.broke:
            return f"Screening is not sure of any task that it fixed. {wrote.reason}"
        return f"Kept even so: these are only the tasks that screening is sure of. {wrote.reason}"


def name_of(edit: Mapping[str, Any]) -> str:
    """An edit's one name, which `--drop` takes: the number of the attempt that wrote it.

    One from an earlier run has no number in this one, and goes by its commit.
    """
    return f"#{edit['attempt']}" if edit["attempt"] else str(edit["id"][:SHORT])


def list_edits(edits: list[dict[str, Any]]) -> list[str]:
    width = max((len(name_of(edit)) for edit in edits), default=0)
    return [f"  {name_of(edit):>{width}}  {one_line(edit['summary'])}" for edit in edits]


def effects_on_train(objective: Objective, attempt: Attempt) -> str:
    if not (attempt.fixed or attempt.broke):
        return ""
    up, down = VERBS[objective.maximize]
    fixed, broke = count(len(attempt.fixed), "task"), len(attempt.broke)
    return f"As far as it was run on train, it {up} {fixed} and {down} {broke}."


def accepted(record: Record, gate: Attempt) -> str:
    together = len(record.added_by(gate))
    company = f" as one of {together} edits" if together > 1 else ""
    if record.objective.minimize:  # Its saving is why, and only the gate's own words have that.
        return f"Accepted{company}, on optimistic figures. {gate.reason}"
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
        effects = effects_on_train(record.objective, wrote) if wrote else ""
        edit = Edit(parent, commit, summary, diagnosis.strip(), wrote, gate, inherited, effects)
        edits.append(replace(edit, acceptance=accepted(record, gate)) if gate else edit)
    return edits


def inherited_edits(record: Record) -> list[Edit]:
    """The edits from the user's own files down to the baseline."""
    inherited = record.store.state.inherited
    return edits_of(record, inherited.tip) if inherited else []


def shipped_edits(record: Record, candidate: Candidate) -> list[Edit]:
    """Every edit that an export of `candidate` holds."""
    return [*inherited_edits(record), *edits_of(record, candidate)]


def edit_named(record: Record, edits: list[Edit], name: str) -> Edit:
    """Finds an edit by its name, or by the id of its commit as written or as it stands."""
    attempt = record.attempt_named(name.strip())
    commit = None if attempt else record.resolve(name)
    for edit in edits:
        wrote = edit.attempt
        if edit.commit == commit or (wrote and (wrote == attempt or wrote.mutant == commit)):
            return edit
    for edit in inherited_edits(record):
        if edit.commit == commit:
            raise InputError(
                f"{name} is an edit of run {edit.inherited_from}, and part of this run's baseline."
                " Revert its commit after the export."
            )
    listed = "\n".join(["", *list_edits([edit.json() for edit in edits])]) or " none."
    raise InputError(f"{name} is not among the candidate's edits, which are:{listed}")
