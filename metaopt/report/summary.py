"""The report: did the agent get better, by how much, and what did it cost?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from metaopt.records import SPLITS, Candidate
from metaopt.report.edits import edits_of
from metaopt.report.measures import candidate_bytes, saved_breakdown, usage
from metaopt.report.record import NotBegun, Record, read_run
from metaopt.store import RunFolder

RECENT = 5


def standing(record: Record) -> dict[str, Any]:
    """The part of the report that needs no git object and no fitness."""
    store, spent = record.store, record.store.spent()
    result = record.comparison(record.best) or {}
    tally: Counter[str] = Counter()
    for outcome, number in store.conn.execute("SELECT outcome, count(*) FROM attempts GROUP BY 1"):
        tally[record.outcome(outcome)] += number
    splits = store.conn.execute("SELECT split, count(*) FROM tasks GROUP BY split")

    def side(name: str, candidate: Candidate) -> dict[str, Any]:
        return {"id": candidate.id, "val": record.val(candidate), "test": result.get(name)}

    return {
        "run": record.folder.name,
        "status": record.status,
        "stop_reason": store.get("stop_reason"),
        "error": store.get("error"),
        "created": store.get("created"),
        "attempts": store.count_attempts(),
        "accepted": max(len(record.members) - 1, 0),
        "outcomes": dict(tally),
        "spent": spent._asdict() | {"dollars": round(spent.dollars, 8)},
        "spent_afterwards": store.get("spent_afterwards"),
        "budget": store.get("limits"),
        "source": record.source["description"],
        "from_run": store.get("inherited", {}).get("run"),
        "baseline": side("baseline", record.baseline),
        "best": side("best", record.best),
        "gain": result.get("gain"),
        "verdict": result.get("verdict", "inconclusive"),
        "audit": result.get("audit", {}),
        "tasks": dict.fromkeys(SPLITS, 0) | dict(map(tuple, splits)),
        "test_tasks": result.get("tasks", 0),
        "test_opened": len(store.get("tested", [])),
        "not_repeatable": store.get("not_repeatable", False),
        "unpriced": store.get("unpriced", []),
    }


def full_report(record: Record) -> dict[str, Any]:
    report = standing(record)
    for name, candidate in (("baseline", record.baseline), ("best", record.best)):
        report[name]["per_task"] = usage(record, candidate)._asdict()
        report[name]["bytes"] = candidate_bytes(record, candidate)
    edits = [
        {"id": edit.commit.id, "attempt": edit.attempt and edit.attempt.id, "summary": edit.summary}
        for edit in edits_of(record, record.best)
    ]
    return report | {"edits": edits, "breakdown": saved_breakdown(record)}


def recent_attempts(record: Record) -> list[dict[str, Any]]:
    return [
        {"attempt": a.id, "outcome": record.outcome(a.outcome)}
        | {"summary": a.summary, "reason": a.reason}
        for a in record.store.attempts(last=RECENT)
    ]


def compare_runs(folders: Sequence[RunFolder]) -> list[dict[str, Any]]:
    """Each run's standing, with whatever makes its scores unlike those of the first."""
    reports: list[dict[str, Any]] = []
    first: dict[str, str] = {}
    for folder in folders:
        with suppress(NotBegun), read_run(folder) as record:
            setting = record.store.get("identity") | {"baseline": record.baseline.tree}
            first = first or setting
            unlike = [name for name, value in setting.items() if first.get(name) != value]
            reports.append(standing(record) | {"differs_in": unlike})
    return reports
