"""The work in flight, and the first sign that there should be no more."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any, Literal

from metaopt.concurrency import cancel_all, gather
from metaopt.errors import BudgetExhausted
from metaopt.search.state import NothingLeft, Search

Kind = Literal["rollout", "edit", "trial", "val"]

GLANCE = 0.05  # seconds


class Jobs:
    def __init__(self, search: Search) -> None:
        self.ending = ""  # why no more edits are written
        self.broke = False  # a rollout could not be paid for
        self._search = search
        self._kinds: dict[asyncio.Task[None], Kind] = {}

    def __len__(self) -> int:
        return len(self._kinds)

    def count(self, kind: Kind) -> int:
        return list(self._kinds.values()).count(kind)

    def free_slots(self) -> int:
        """A val pass or a trial is one job, and holds a slot for each of its rollouts."""
        search = self._search
        return search.config.workers - max(len(self), search.budget.promised_rollouts)

    def start(self, kind: Kind, work: Coroutine[Any, Any, None]) -> None:
        async def job() -> None:
            try:
                await work
            except BudgetExhausted as end:
                self.ending = self.ending or end.limit
                self.broke |= kind != "edit"
            except NothingLeft as end:
                self.ending = self.ending or str(end)

        task = asyncio.create_task(job())
        task.add_done_callback(lambda _: work.close())  # in case it never started
        self._kinds[task] = kind

    async def wait_for_a_slot(self) -> None:
        """A val pass frees its slots long before it ends, so it is looked in on."""
        pause = GLANCE if self.count("val") and self._search.config.workers > 1 else 1
        await asyncio.wait(self._kinds, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
        for task in [task for task in self._kinds if task.done()]:
            del self._kinds[task]
            task.result()

    async def finish(self) -> None:
        await gather(*self._kinds)

    async def cancel(self) -> None:
        await cancel_all(self._kinds)
        self._kinds.clear()
