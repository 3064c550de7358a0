"""What the screen believes so far, for those who follow a run. Its gate may be hours away."""

from __future__ import annotations

import math

from metaopt.formatting import points
from metaopt.search.pooled.screening.screen import Screen
from metaopt.store.activity import Screening


def preview(screen: Screen) -> Screening | None:
    kept = screen.trunk()
    return Screening(kept, _change(screen, kept)) if kept else None


def _change(screen: Screen, kept: list[int]) -> str:
    objective = screen.search.objective
    measured = [screen.stack.attempts[commit].measured or 0.0 for commit in kept]
    if objective.minimize and any(measured):
        return objective.describe_saving(1 - math.prod(1 - share for share in measured))
    before, after = (
        min(max(1 - float(screen.beliefs.failing(commits).mean()), 0), 1) for commits in ((), kept)
    )
    if objective.maximize == "score":
        # The beliefs count only full scores, and a measurement only small changes on many tasks.
        return f"{points(round(max(sum(measured), after - before), 2))} points"
    return f"{before:.0%} → {after:.0%}"
