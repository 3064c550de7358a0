"""Whether a gain by judges is more than their taste for long answers."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from metaopt.formatting import points
from metaopt.objective import Objective
from metaopt.reasoning import without_reasoning
from metaopt.records import Rollout
from metaopt.stats import Gain

LONGER = 1.2  # answers that grew by this factor are called longer

Pairs = Sequence[tuple[Rollout, Rollout, str | None]]  # baseline, best, and the task's group


def _words(rollout: Rollout) -> int:
    return sum(len(without_reasoning(answer).split()) for answer in rollout.answers)


def judged_gain(pairs: Pairs, objective: Objective, look: int) -> Gain:
    before, after, groups = zip(*pairs, strict=True)
    old, new = (list(map(objective.quality, side)) for side in (before, after))
    return objective.gain(old, new, groups, look)


def in_points(gain: Gain) -> str:
    return "{} points (95%: {} to {})".format(*map(points, gain))


def length_audit(pairs: Pairs, objective: Objective, look: int) -> dict[str, Any] | None:
    """The mean lengths, and the gain on the tasks whose answer did not grow."""
    answered = [pair for pair in pairs if not (pair[0].crashed or pair[1].crashed)]
    if not any(_words(old) or _words(new) for old, new, _ in answered):
        return None
    before = fmean(_words(old) for old, _, _ in answered)
    after = fmean(_words(new) for _, new, _ in answered)
    level = [pair for pair in answered if _words(pair[1]) <= LONGER * _words(pair[0])]
    gain, longer = judged_gain(level, objective, look) if level else None, after > LONGER * before
    summary = f"Answers went from {before:.0f} to {after:.0f} words on average."
    if longer and gain:
        summary += f" On the {len(level)} tasks where they did not grow: {in_points(gain)}."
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
