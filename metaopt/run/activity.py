"""Keeps what a live run is doing on record, for the terminal, `status` and the page."""

from __future__ import annotations

import time
from dataclasses import replace

from metaopt.records import Outcome
from metaopt.search.state import Search
from metaopt.store.activity import ACTIVITY, Activity

HEARTBEAT = 10  # seconds between records of a run in which nothing changes


class ActivityLog:
    def __init__(self, search: Search) -> None:
        self._search = search
        self._last = Activity(0, 0, "")
        self._work_done: object = None

    def note(self, phase: str) -> None:
        search, now = self._search, time.time()
        spent = search.store.spent()
        work_done = spent.rollouts, spent.edits, spent.output_tokens
        running = search.store.attempts(outcome=Outcome.RUNNING)
        activity = Activity(
            self._last.at,
            self._last.moved if work_done == self._work_done else now,
            phase,
            rollouts=search.budget.promised_rollouts,
            rounds=len(search.context.in_flight),
            gate=next((attempt.id for attempt in running if attempt.parts), None),
            outage=_outage(search),
            screening=search.screening(),
        )
        self._work_done = work_done
        if activity != self._last or now - self._last.at > HEARTBEAT:
            self._last = replace(activity, at=now)
            search.store.save(ACTIVITY, self._last)


def _outage(search: Search) -> str:
    """It quotes no error, since one may hold a test task."""
    for role, provider in search.evaluator.gateway.providers.items():
        if outage := provider.outage:
            reply = f"HTTP {outage.status}" if outage.status else "no reply"
            return f"models.{role} gives {reply}"
    is_waiting = search.evaluator.outages.is_waiting
    return "versions of the agent that worked now fail" if is_waiting else ""
