"""Keeps a clash over a port from becoming a score, where jobs share the machine's loopback."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from metaopt.sandbox.backend import Backend, Finished, LauncherLost

IN_USE = re.compile(r"address (is )?already in use|EADDRINUSE", re.IGNORECASE)
# Seconds between two looks for a server. They start short, to catch the first rollouts'.
FIRST_PAUSE, PAUSE_GROWTH, LONGEST_PAUSE = 0.02, 1.3, 0.5
SCORED = ("agent", "fitness")

log = logging.getLogger("metaopt")


@dataclass(eq=False)
class _Turn:
    was_alone: bool = True


class PortClashes:
    """Once a job is seen to listen on a port, jobs take turns, and those that overlapped rerun."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._turns: set[_Turn] = set()
        self._take_turns = False
        self._change = asyncio.Condition()
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, job: Callable[[], Awaitable[Finished]]) -> Finished:
        if self._backend.has_own_loopback or self._backend.policy.table not in SCORED:
            return await job()
        async with self._change:
            await self._change.wait_for(lambda: not (self._take_turns and self._turns))
        self._turns.add(turn := _Turn())
        for each in self._turns:
            each.was_alone &= len(self._turns) == 1
        if not self._timer:
            self._look_after(FIRST_PAUSE)
        try:
            done = await job()
            if IN_USE.search(done.log) or IN_USE.search(done.output):
                self._begin_turns()
        finally:
            self._turns.remove(turn)
            async with self._change:
                self._change.notify_all()
        if self._take_turns and not turn.was_alone:
            raise LauncherLost("Jobs that ran at once may have reached one another's servers.")
        return done

    def _look_after(self, pause: float) -> None:
        def look() -> None:
            self._timer = None
            if self._turns and self._backend.has_a_server():
                self._begin_turns()
            elif self._turns:
                self._look_after(min(pause * PAUSE_GROWTH, LONGEST_PAUSE))

        if not self._take_turns:
            self._timer = asyncio.get_running_loop().call_later(pause, look)

    def _begin_turns(self) -> None:
        if not self._take_turns:
            self._take_turns = True
            log.warning(
                "[%s] starts a server, and the %s sandbox cannot give each job its own ports."
                " Its jobs now run one at a time.",
                *(self._backend.policy.table, self._backend.name),
            )
