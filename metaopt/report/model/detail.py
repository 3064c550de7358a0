"""One candidate or attempt, in full."""

from __future__ import annotations

from typing import Any

from metaopt.records import Attempt, Candidate
from metaopt.report.model.diffs import diff_text, parse_diff
from metaopt.report.model.edits import edits_of
from metaopt.report.model.effects import Answers, train_effects
from metaopt.report.model.flags import flags_for
from metaopt.report.model.record import Record


def attempt_behind(record: Record, candidate: Candidate) -> Attempt | None:
    if member := record.members.get(candidate.id):
        return record.gates.get(member.attempt or 0)
    if candidate.id in record.derived:
        return None
    if made := record.attempt_that_made(candidate):
        return made
    return next((edit.attempt for edit in edits_of(record, candidate)[-1:]), None)


def parent_of(record: Record, candidate: Candidate) -> Candidate:
    """A candidate's parent: for a stack, the one under all of it; for the baseline, itself."""
    if made := record.derived.get(candidate.id):
        return record.candidate(made.parent)
    attempt = attempt_behind(record, candidate)
    if attempt and attempt.mutant == candidate:
        return attempt.parent
    return record.repo.lineage(candidate.id)[-2:][0][0]


def compare_files(record: Record, before: Candidate, after: Candidate) -> dict[str, Any]:
    text = diff_text(record.repo, before.tree, after.tree)
    files = [file.stat() for file in parse_diff(text)]
    return {"from": before.id, "to": after.id, "files": files, "diff": text}


def detail_of(record: Record, name: str) -> dict[str, Any]:
    attempt = record.attempt_named(name)
    if attempt and not attempt.mutant:
        return {"id": None, "parent": attempt.parent.id, **_attempt_facts(record, attempt)}
    candidate = record.resolve(name)
    parent = attempt.parent if attempt else parent_of(record, candidate)
    attempt = attempt or attempt_behind(record, candidate)
    text = diff_text(record.repo, parent.tree, candidate.tree)
    flags = flags_for(record, parent.tree, candidate.tree, parse_diff(text), attempt)
    edits = [
        edit.json() | {"evidence": edit.evidence, "diagnosis": edit.diagnosis}
        for edit in edits_of(record, candidate)
    ]
    val = record.val(candidate)
    return {
        "id": candidate.id,
        "parent": None if parent == candidate else parent.id,
        "names": record.names(candidate),
        "summary": made.summary if (made := record.derived.get(candidate.id)) else "",
        **(_attempt_facts(record, attempt) if attempt else {}),
        "val": attempt.val if attempt and val is None else val,
        "test": record.comparison_json(candidate),
        "per_task": record.store.usage(candidate.tree, "val")._asdict(),
        "edits": edits,
        "flags": [flag._asdict() for flag in flags],
        "diff": text,
    }


def _attempt_facts(record: Record, attempt: Attempt) -> dict[str, Any]:
    sides = train_effects(attempt), Answers(record).val_effects(attempt)
    changed = {side.split: {"fixed": side.fixed, "broke": side.broke} for side in sides}
    written = [record.store.attempt(part) for part in attempt.parts]
    diagnoses = [f"#{a.id} {a.summary}\n{a.diagnosis}".strip() for a in written]
    return {
        "attempt": attempt.id,
        "kind": attempt.kind,
        "outcome": record.outcome(attempt.outcome),
        "summary": attempt.summary,
        "reason": attempt.reason,
        "diagnosis": "\n\n".join(diagnoses) or attempt.diagnosis,
        "parts": list(attempt.parts),
        "tasks": changed,
    }
