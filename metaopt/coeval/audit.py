"""Whether a gain is more than the panel's tastes: a judge that was kept back, and length."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from metaopt.formatting import points
from metaopt.records import Rollout
from metaopt.stats import Gain, paired_gain

LONGER = 1.2  # answers that grew by this factor are called longer

Pairs = Sequence[tuple[Rollout, Rollout, str | None]]  # baseline, best, and the task's group


def _words(rollout: Rollout) -> int:
    return sum(len(answer.split()) for answer in rollout.answers)


def _panel_gain(pairs: Pairs, look: int) -> Gain:
    return _gain([(old.passed, new.passed, group) for old, new, group in pairs], look)


def _gain(passes: Sequence[tuple[bool, bool, str | None]], look: int) -> Gain:
    before, after, groups = zip(*passes, strict=True)
    return paired_gain(before, after, groups=groups, look=look)


def _points(gain: Gain) -> str:
    return "{} points (95%: {} to {})".format(*map(points, gain))


def holdout(pairs: Pairs, look: int, judge: str | None) -> dict[str, Any]:
    claimed = _panel_gain(pairs, look).verdict == "improved"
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
    gain = _gain(passes, look)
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
        f" {_points(gain)} on {len(passes)} tasks.",
    }


def length(pairs: Pairs, look: int) -> dict[str, Any] | None:
    """The mean lengths, and the gain on the tasks whose answer did not grow."""
    answered = [pair for pair in pairs if not (pair[0].crashed or pair[1].crashed)]
    if not answered:
        return None
    before = fmean(_words(old) for old, _, _ in answered)
    after = fmean(_words(new) for _, new, _ in answered)
    level = [pair for pair in answered if _words(pair[1]) <= LONGER * _words(pair[0])]
    gain, longer = _panel_gain(level, look) if level else None, after > LONGER * before
    summary = f"Answers went from {before:.0f} to {after:.0f} words on average."
    if longer and gain:
        summary += f" On the {len(level)} tasks where they did not grow: {_points(gain)}."
    elif longer:
        summary += " Every one grew, and judges often favour length."
    return {
        "baseline_words": before,
        "best_words": after,
        "longer": longer,
        "tasks_not_longer": len(level),
        "gain_where_not_longer": gain._asdict() if gain else None,
        "warning": longer and not (gain and gain.verdict == "improved"),
        "summary": summary,
    }
