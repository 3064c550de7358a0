"""A run's progress on stderr: live lines on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import asdict
from typing import Self

from rich.console import Console
from rich.status import Status
from rich.text import Text

from metaopt.formatting import duration, one_line
from metaopt.objective import Objective
from metaopt.records import FINISHED, Attempt, Outcome
from metaopt.report.model.edits import effects_on_train
from metaopt.report.wording import PHASES, doing, kept_so_far
from metaopt.search.state import Search
from metaopt.store.activity import ACTIVITY, Activity
from metaopt.text import printable

log = logging.getLogger("metaopt")

PLAIN_EVERY = 30  # seconds
UNDECIDED = (Outcome.RUNNING, Outcome.KEPT)  # Screening may yet drop an edit that it kept.


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live: Status | None = None
        self._search: Search | None = None
        self._printed: object = None
        self._printed_at = 0.0
        self._open: dict[int, Outcome] = {}
        self._newest = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, search: Search, phase: str) -> None:
        self._announce_attempts(search)
        activity = search.store.load(ACTIVITY)
        if phase not in PHASES or not activity:
            return
        said = doing(asdict(activity)), kept_so_far(asdict(activity)), status_line(search, activity)
        lines = list(filter(None, said))
        kept = activity.screening and activity.screening.kept
        news = phase, activity.outage, activity.gate, kept
        if self._console.is_terminal:
            self._live = self._live or self._console.status("", refresh_per_second=4)
            self._live.update(Text("\n".join(lines), no_wrap=True, overflow="ellipsis"))
            self._live.start()
        elif news != self._printed or time.monotonic() - self._printed_at > PLAIN_EVERY:
            self._printed, self._printed_at = news, time.monotonic()
            log.info("%s", " ".join(lines))

    def _announce_attempts(self, search: Search) -> None:
        store = search.store
        if self._search is None:  # what an earlier process finished was announced then
            self._search, self._newest = search, store.count_attempts()
            self._open = {a.id: a.outcome for a in store.attempts(outcome=UNDECIDED)}
        new = range(self._newest + 1, store.count_attempts() + 1)
        self._open |= dict.fromkeys(new, Outcome.RUNNING)
        self._newest += len(new)
        for attempt in map(store.attempt, sorted(self._open)):
            if attempt.outcome is not self._open.pop(attempt.id):
                log.info("%s", printable(_describe(search.objective, attempt)))
            if attempt.outcome in UNDECIDED:
                self._open[attempt.id] = attempt.outcome


def _describe(objective: Objective, attempt: Attempt) -> str:
    summary = f"{attempt.summary}. " if attempt.summary else ""
    reason = one_line(attempt.reason, 200)
    if attempt.outcome is Outcome.KEPT and not attempt.measured:
        reason = effects_on_train(objective, attempt) or reason
    return f"#{attempt.id} {attempt.outcome}: {summary}{reason}"


def status_line(search: Search, activity: Activity) -> str:
    spent, limits, members = search.store.spent(), search.budget.limits, search.population.members

    def of(used: str, cap: object) -> str:
        return used if cap is None else f"{used}/{cap}"

    parts = [
        of(f"${spent.dollars:.2f}", limits.dollars and f"${limits.dollars:g}"),
        f"{of(str(spent.rollouts), limits.rollouts)} rollouts",
        f"{of(str(spent.edits), limits.edits)} rounds",
    ]
    if members:
        parts.insert(0, search.population.describe_best())
    left, limit = _time_left(search, waited=time.time() - activity.moved)
    if activity.phase == "search" and limits.edits != 0 and left < math.inf:
        parts.append(f"{'at most' if limit == 'hours' else 'about'} {duration(left)} left")
    line = ", ".join(parts)
    return f"{line[0].upper()}{line[1:]}."


def _time_left(search: Search, waited: float) -> tuple[float, str]:
    """The seconds left at the pace so far, final test included, and the limit that ends them.

    There is no pace before an attempt has finished, and the present wait is no part of it.
    """
    budget, spent = search.budget, search.store.spent()._asdict()
    left = {name: max(room, 0) for name, room in budget.left().items()}
    ends = [(3600 * left.pop("hours"), "hours")]
    if FINISHED & search.store.count_outcomes().keys():
        worked = max(budget.seconds - waited, 0)
        ends += [
            (worked * room / spent[n], n)
            for n, room in left.items()
            if spent[n] > 0 and room < math.inf
        ]
    seconds, limit = min(ends)
    return seconds + budget.test_seconds, limit
