"""Whether a gain is more than the panel's tastes, by a judge that was kept back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from metaopt.fitness.judges.length import Pairs, in_points, judged_gain
from metaopt.objective import Objective
from metaopt.records import Rollout


def holdout(pairs: Pairs, objective: Objective, look: int, judge: str | None) -> dict[str, Any]:
    claimed = judged_gain(pairs, objective, look).verdict == "improved"
    if judge is None:
        summary = (
            "No judge was kept back, so the search may have learned the panel's tastes."
            " Set fitness.holdout_judge."
        )
        return {"judge": None, "survives": None, "warning": claimed, "summary": summary}
    seen = [
        (_by_holdout(old), _by_holdout(new), group)
        for old, new, group in pairs
        if "holdout" in old.details and "holdout" in new.details
    ]
    if not seen:
        summary = f"The kept-back judge, {judge}, scored no pair, so the gain is unconfirmed."
        return {"judge": judge, "survives": None, "warning": True, "summary": summary}
    gain = judged_gain(seen, objective, look)
    survives = gain.verdict == "improved"
    finding = "The gain survives" if survives else "The gain is not confirmed by"
    return {
        "judge": judge,
        "tasks": len(seen),
        "baseline": objective.mean_quality([old for old, _, _ in seen]),
        "best": objective.mean_quality([new for _, new, _ in seen]),
        "gain": gain._asdict(),
        "verdict": gain.verdict,
        "survives": survives if claimed else None,
        "warning": gain.verdict == "worse" or (claimed and not survives),
        "summary": f"{finding if claimed else 'By'} the kept-back judge, {judge}:"
        f" {in_points(gain)} on {len(seen)} tasks.",
    }


def _by_holdout(rollout: Rollout) -> Rollout:
    details = rollout.details
    return replace(rollout, passed=details["holdout"], score=details.get("holdout_score", 0.0))
