"""A run's progress on stderr: one live line on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import logging
import math
import time
from typing import Self

from rich.console import Console
from rich.status import Status
from rich.text import Text

from metaopt.formatting import duration
from metaopt.records import Outcome
from metaopt.search.state import Search
from metaopt.text import printable

log = logging.getLogger("metaopt")

PLAIN_EVERY = 30  # seconds
PHASES = {"baseline": "Scoring the baseline", "search": "Searching", "test": "Final test"}


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live: Status | None = None
        self._search: Search | None = None
        self._phase, self._printed_at = "", 0.0
        self._open: set[int] = set()
        self._newest = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, search: Search, phase: str) -> None:
        self._announce_attempts(search)
        if phase not in PHASES:
            return
        doing = "Waiting out an outage" if search.evaluator.outages.is_waiting else PHASES[phase]
        line = f"{doing}: {status_line(search, phase)}"
        if self._console.is_terminal:
            self._live = self._live or self._console.status("", refresh_per_second=4)
            self._live.update(Text(line, no_wrap=True, overflow="ellipsis"))
            self._live.start()
        elif phase != self._phase or time.monotonic() - self._printed_at > PLAIN_EVERY:
            self._phase, self._printed_at = phase, time.monotonic()
            log.info("%s", line)

    def _announce_attempts(self, search: Search) -> None:
        store = search.store
        if self._search is None:  # what an earlier process finished was announced then
            self._search, self._newest = search, store.count_attempts()
            self._open = {attempt.id for attempt in store.attempts(outcome=Outcome.RUNNING)}
        self._open |= set(range(self._newest + 1, store.count_attempts() + 1))
        self._newest = store.count_attempts()
        for attempt in map(store.attempt, sorted(self._open)):
            if attempt.outcome is not Outcome.RUNNING:
                self._open.remove(attempt.id)
                summary = f"{attempt.summary}. " if attempt.summary else ""
                reason = " ".join(attempt.reason.split())[:200]
                log.info("%s", printable(f"#{attempt.id} {attempt.outcome}: {summary}{reason}"))


def status_line(search: Search, phase: str) -> str:
    spent, limits, members = search.store.spent(), search.budget.limits, search.population.members

    def of(used: str, cap: object) -> str:
        return used if cap is None else f"{used}/{cap}"

    parts = [
        of(f"${spent.dollars:.2f}", limits.dollars and f"${limits.dollars:g}"),
        f"{of(str(spent.rollouts), limits.rollouts)} rollouts",
        f"{of(str(spent.edits), limits.edits)} edits",
    ]
    if members:
        baseline = members[search.population.baseline].val
        parts.insert(0, f"best val {search.population.best.val:.1%} (baseline {baseline:.1%})")
    if phase == "search" and search.config.strategy == "pooled":
        parts[-1] += f" ({search.store.count_outcomes()[Outcome.KEPT]} kept)"
    left, limit = _time_left(search)
    if phase == "search" and left < math.inf:
        parts.append(f"{'at most' if limit == 'hours' else 'about'} {duration(left)} left")
    return ", ".join(parts)


def _time_left(search: Search) -> tuple[float, str]:
    """The seconds left at the pace so far, final test included, and the limit that ends them."""
    budget, spent = search.budget, search.store.spent()
    used = spent._asdict() | {"hours": budget.seconds / 3600}
    share, limit = min((max(left, 0) / used[n], n) for n, left in budget.left().items() if used[n])
    return share * budget.seconds + budget.test_seconds, limit
