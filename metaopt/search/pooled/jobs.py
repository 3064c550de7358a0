"""The work in flight, and the first sign that there should be no more."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any, Literal

from metaopt.concurrency import cancel_all
from metaopt.errors import BudgetExhausted
from metaopt.search.state import NothingLeft, Search

JobKind = Literal["rollout", "round", "check", "val"]

POLL_SECONDS = 0.05  # A pass over val frees its slots long before it ends, so it is looked in on.


class Jobs:
    def __init__(self, search: Search) -> None:
        self.stop_reason = ""  # why no more rounds are started
        self.out_of_rollouts = False
        self._search = search
        self._kinds: dict[asyncio.Task[None], JobKind] = {}

    def __len__(self) -> int:
        return len(self._kinds)

    def count(self, kind: JobKind) -> int:
        return list(self._kinds.values()).count(kind)

    def free_slots(self) -> int:
        """A job that runs several rollouts holds a slot for each."""
        search = self._search
        return search.config.workers - max(len(self), search.budget.promised_rollouts)

    def start(self, kind: JobKind, work: Coroutine[Any, Any, None]) -> None:
        async def job() -> None:
            try:
                await work
            except BudgetExhausted as end:
                self.stop_reason = self.stop_reason or end.limit
                self.out_of_rollouts |= kind != "round"
            except NothingLeft as end:
                self.stop_reason = self.stop_reason or str(end)

        task = asyncio.create_task(job())
        task.add_done_callback(lambda _: work.close())  # in case it never started
        self._kinds[task] = kind

    async def wait_for_a_slot(self) -> None:
        """Wait until some job ends, or for long enough that the clock should be looked at."""
        pause = POLL_SECONDS if self.count("val") and self._search.config.workers > 1 else 1
        await asyncio.wait(self._kinds, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
        for task in [task for task in self._kinds if task.done()]:
            del self._kinds[task]
            task.result()

    async def cancel(self) -> None:
        await cancel_all(self._kinds)
        self._kinds.clear()
