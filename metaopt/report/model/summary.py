"""The report: did the agent get better, by how much, and what did it cost?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from metaopt.records import Candidate, ReasonCode
from metaopt.report.model.edits import edits_of, inherited_edits
from metaopt.report.model.front import front_of
from metaopt.report.model.measures import candidate_bytes, saved_breakdown
from metaopt.report.model.no_gain import no_gain
from metaopt.report.model.pairs import pair_figures
from metaopt.report.model.record import NotBegun, Record, read_run
from metaopt.store import RunFolder, list_runs
from metaopt.store.activity import ACTIVITY
from metaopt.store.state import RunState

RECENT = 5
WITHHELD = (
    "The error came in the final test and may quote a test task, so no report holds it."
    " `metaopt run` printed it, and prints it again if the cause remains."
)


def run_status(record: Record) -> dict[str, Any]:
    """The part of the report that needs no git object and no fitness."""
    store, state, spent = record.store, record.store.state, record.store.spent()
    result = record.comparison_json(record.best) or {}
    tally: Counter[str] = Counter()
    for outcome, number in store.count_outcomes().items():
        tally[record.outcome(outcome)] += number

    def side(name: str, candidate: Candidate) -> dict[str, Any]:
        return {"id": candidate.id, "val": record.val(candidate), "test": result.get(name)}

    activity = store.load(ACTIVITY) if record.status == "running" else None
    untested = pair_figures(record.objective, [], []) | {"saving": None, "must_pass": None}
    breakers = []
    if record.objective.must_pass:
        breakers = store.attempts(reason_code=ReasonCode.BROKE_MUST_PASS, except_kind="stack")
    report = {
        "run": record.folder.name,
        "status": record.status,
        "is_latest": list_runs(record.folder.root)[-1:] == [record.folder],
        "stop_reason": state.stop_reason,
        "error": _shareable_error(state),
        "activity": activity and asdict(activity),
        "created": state.created,
        "attempts": store.count_attempts(),
        "accepted": max(len(record.members) - 1, 0),
        "outcomes": dict(tally),
        "spent": spent._asdict() | {"dollars": round(spent.dollars, 8)},
        "spent_afterwards": state.spent_afterwards,
        "budget": state.limits,
        "source": record.source.description,
        "in_git": bool(record.source.head),
        "from_run": state.inherited.run if state.inherited else None,
        "baseline": side("baseline", record.reference),
        "best": side("best", record.best),
        "is_own_best": record.is_own_best,
        "gain": result.get("gain"),
        "verdict": result.get("verdict", "inconclusive"),
        **{name: result.get(name, blank) for name, blank in untested.items()},
        "broke_must_pass": [{"attempt": a.id, "summary": a.summary} for a in breakers],
        "audit": result.get("audit", {}),
        "tasks": store.count_tasks(),
        "test_tasks": result.get("tasks", 0),
        "test_opened": state.looks,
        "in_final_test": bool(state.finalist and state.looks) and record.status != "finished",
        "unjudged": [{"attempt": a.id, "summary": a.summary} for a in record.unjudged],
        "not_repeatable": state.not_repeatable,
        "mislabelled": [{"task": task, "reason": why} for task, why in state.mislabelled.items()],
        "unpriced": list(state.unpriced),
    }
    explained = no_gain(record, report)
    return report | {"no_gain": explained and explained._asdict()}


def _shareable_error(state: RunState) -> str | None:
    """A grader, an agent or a provider may repeat its input in an error."""
    return WITHHELD if state.error and state.finalist else state.error


def full_report(record: Record) -> dict[str, Any]:
    report = run_status(record)
    for name, candidate in (("baseline", record.baseline), ("best", record.best)):
        tree = record.reference.tree if name == "baseline" else candidate.tree
        report[name]["per_task"] = record.store.usage(tree, "val")._asdict()
        report[name]["bytes"] = candidate_bytes(record, candidate)
    return report | {
        "edits": [edit.json() for edit in edits_of(record, record.best)],
        "inherited_edits": [edit.json() for edit in inherited_edits(record)],
        "front": front_of(record).json(),
        "breakdown": saved_breakdown(record),
    }


def recent_attempts(record: Record) -> list[dict[str, Any]]:
    return [
        {"attempt": a.id, "outcome": record.outcome(a.outcome)}
        | {"summary": a.summary, "reason": a.reason}
        for a in record.store.attempts(last=RECENT)
    ]


def compare_runs(folders: Sequence[RunFolder]) -> list[dict[str, Any]]:
    """Each run's status, with whatever makes its scores unlike those of the first."""
    reports: list[dict[str, Any]] = []
    first: dict[str, str] = {}
    for folder in folders:
        with suppress(NotBegun), read_run(folder) as record:
            state = record.store.state
            setting = {**state.identity, "baseline": record.baseline.tree}
            setting["objective"] = state.objective.describe()
            setting["grading"] = str(state.grading_version)
            first = first or setting
            unlike = [name for name, value in setting.items() if first.get(name) != value]
            reports.append(run_status(record) | {"differs_in": unlike})
    return reports
