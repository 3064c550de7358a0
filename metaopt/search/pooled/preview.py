"""What the screen believes so far, for those who follow a run. Its gate may be hours away."""

from __future__ import annotations

from metaopt.search.pooled.screen import Screen
from metaopt.store.activity import Screening


def preview(screen: Screen) -> Screening | None:
    if not (kept := screen.trunk()):
        return None
    rates = (1 - float(screen.beliefs.failing(commits).mean()) for commits in ((), kept))
    before, after = (round(min(max(rate, 0), 1), 2) for rate in rates)
    return Screening(kept, before, after)
