"""How many calls a provider is sent at once."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from metaopt.gateway.faults import Outage


class Window:
    """Calls in flight: halved when the provider pushes back, and regrown as it answers."""

    def __init__(self, most: int) -> None:
        self.size = float(most)
        self._most = most
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._cuts = 0

    @asynccontextmanager
    async def place(self, may_shrink: bool = True) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
            cuts = self._cuts
            yield
            self.size = min(self.size + max(1 / self.size, 0.1), self._most)
        except Outage as outage:
            # Calls that were already in flight report the same overload, so it counts once.
            if may_shrink and outage.status in (429, 503, 529) and cuts == self._cuts:
                self._cuts += 1
                self.size = max(min(self.size, self._in_flight) / 2, 1.0)
            raise
        finally:
            self._in_flight -= not turn.cancelled()
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self._in_flight < int(self.size):
            if not (turn := self._waiting.popleft()).cancelled():
                self._in_flight += 1
                turn.set_result(None)
