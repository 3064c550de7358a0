"""The report: did the agent get better, by how much, and what did it cost?"""

from __future__ import annotations

from typing import Any

from metaopt.errors import InputError
from metaopt.records import Candidate, best_of
from metaopt.store import RunFolder, Store


def summarize(folder: RunFolder, store: Store) -> dict[str, Any]:
    if not store.get("baseline"):
        raise InputError(f"Run {folder.name} has not begun yet.")
    members = {member.candidate: member for member in store.population()}
    baseline, best = Candidate(*store.get("baseline")), best_candidate(store)
    result, spent = store.get("result") or {}, store.spent()

    def side(name: str, candidate: Candidate) -> dict[str, Any]:
        val = members[candidate].val if candidate in members else None
        return {"id": candidate.id, "val": val, "test": result.get(name)}

    return {
        "run": folder.name,
        "status": store.get("status"),
        "stop_reason": store.get("stop_reason"),
        "error": store.get("error"),
        "attempts": store.count_attempts(),
        "accepted": max(len(members) - 1, 0),
        "spent": spent._asdict() | {"dollars": round(spent.dollars, 8)},
        "budget": store.get("limits"),
        "source": store.get("source")["description"],
        "baseline": side("baseline", baseline),
        "best": side("best", best),
        "gain": result.get("gain"),
        "verdict": result.get("verdict", "inconclusive"),
        "test_tasks": result.get("tasks", 0),
        "test_opened": len(store.get("tested", [])),
        "not_repeatable": store.get("not_repeatable", False),
    }


def best_candidate(store: Store) -> Candidate:
    if finalist := store.get("finalist"):
        return Candidate(finalist["id"], finalist["tree"])
    members = store.population()
    return best_of(members).candidate if members else Candidate(*store.get("baseline"))


def describe(report: dict[str, Any]) -> str:
    spent, gain = report["spent"], report["gain"]
    lines = [f"Run {report['run']}: {report['verdict']} (stopped by: {report['stop_reason']})"]
    if gain:
        lines.append(
            f"Test: {report['baseline']['test']:.1%} to {report['best']['test']:.1%}, a gain of"
            f" {100 * gain['estimate']:+.1f} points"
            f" (95%: {100 * gain['low']:+.1f} to {100 * gain['high']:+.1f})"
        )
    lines.append(
        f"Spent: {spent['rollouts']} rollouts, {spent['edits']} edits, ${spent['dollars']:.2f}"
    )
    return "\n".join(lines)
