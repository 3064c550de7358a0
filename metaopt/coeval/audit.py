"""Whether a gain is more than the panel's tastes, by a judge that was kept back."""

from __future__ import annotations

from statistics import fmean
from typing import Any

from metaopt.fitness.judges.length import Pairs, gain_of, in_points, judged_gain


def holdout(pairs: Pairs, look: int, judge: str | None) -> dict[str, Any]:
    claimed = judged_gain(pairs, look).verdict == "improved"
    if judge is None:
        summary = (
            "No judge was kept back, so the search may have learned the panel's tastes."
            " Set fitness.holdout_judge."
        )
        return {"judge": None, "survives": None, "warning": claimed, "summary": summary}
    seen = [(old.details.get("holdout"), new.details.get("holdout"), g) for old, new, g in pairs]
    passes = [(old, new, group) for old, new, group in seen if old is not None and new is not None]
    if not passes:
        summary = f"The kept-back judge, {judge}, scored no pair, so the gain is unconfirmed."
        return {"judge": judge, "survives": None, "warning": True, "summary": summary}
    gain = gain_of(passes, look)
    survives = gain.verdict == "improved"
    finding = "The gain survives" if survives else "The gain is not confirmed by"
    return {
        "judge": judge,
        "tasks": len(passes),
        "baseline": fmean(old for old, _, _ in passes),
        "best": fmean(new for _, new, _ in passes),
        "gain": gain._asdict(),
        "verdict": gain.verdict,
        "survives": survives if claimed else None,
        "warning": gain.verdict == "worse" or (claimed and not survives),
        "summary": f"{finding if claimed else 'By'} the kept-back judge, {judge}:"
        f" {in_points(gain)} on {len(passes)} tasks.",
    }
