"""What a candidate costs to run, and the tables that its fitness makes of it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from metaopt.git import CandidateRepo
from metaopt.records import Candidate, Split
from metaopt.registry import built_in_kind
from metaopt.report.model.record import Record

BREAKDOWN_VIEW = "breakdown.json"


def tree_bytes(repo: CandidateRepo, tree: str) -> int:
    return sum(map(repo.size, repo.files(tree).values()))


def candidate_bytes(record: Record, candidate: Candidate) -> int:
    whole = record.store.state.baseline_bytes or tree_bytes(record.repo, record.baseline.tree)
    return whole + record.repo.growth(record.baseline.tree, candidate.tree)


def breakdown(record: Record) -> dict[str, Any] | None:
    """The fitness's tables, with the baseline and the best side by side."""
    split = _split(record)
    sides = {"baseline": record.reference, "best": record.best}
    details = {side: _details(record, candidate, split) for side, candidate in sides.items()}
    if not any(map(any, details.values())):
        return None
    # Only built-in kinds have tables, so a report never runs the user's code, or needs it.
    if not (fitness := built_in_kind(record.store.state.config["fitness"]["kind"])):
        return None
    tables: dict[str, dict[str, dict[str, float]]] = {}
    for side in sides:
        for title, rows in fitness.breakdown(details[side]).items():
            for row, value in rows.items():
                tables.setdefault(title, {}).setdefault(str(row), {})[side] = value
    return {"best": record.best.id, "split": split, "tables": tables} if tables else None


def saved_breakdown(record: Record) -> dict[str, Any] | None:
    """The breakdown, from its saved view if that is current: a fitness is slow to import."""
    view = record.folder.root / "analysis" / record.folder.name / BREAKDOWN_VIEW
    with suppress(OSError, ValueError):
        saved: dict[str, Any] | None = json.loads(view.read_bytes())
        if not saved and record.status == "finished":
            return None
        if saved and (saved["best"], saved["split"]) == (record.best.id, _split(record)):
            return saved
    return None if record.status == "running" else breakdown(record)


def _split(record: Record) -> Split:
    return "test" if record.store.state.result else "val"


def _details(record: Record, candidate: Candidate, split: Split) -> list[dict[str, Any]]:
    """The details of each task's latest rollout, so that every task weighs the same."""
    latest = record.store.rollouts(
        tree=candidate.tree, split=split, graded=True, latest_per_task=True
    )
    return [dict(rollout.details) for rollout in latest]
