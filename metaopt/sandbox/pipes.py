"""Pipes to a job, served by the event loop so that none can block it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable


class Pipe:
    """`far` is the job's end, which is closed here once it has been handed over."""

    near: int
    far: int

    def close(self) -> None:
        if self.near >= 0:
            asyncio.get_running_loop().remove_reader(self.near)
            asyncio.get_running_loop().remove_writer(self.near)
            os.close(self.near)
            self.near = -1


class Feed(Pipe):
    def __init__(self, data: bytes) -> None:
        self.far, self.near = os.pipe()
        os.set_blocking(self.near, False)
        self._rest = memoryview(data)
        self._push()
        if self.near >= 0:
            asyncio.get_running_loop().add_writer(self.near, self._push)

    def _push(self) -> None:
        try:
            self._rest = self._rest[os.write(self.near, self._rest) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # a job need not read its input
            self._rest = self._rest[:0]
        if not self._rest:
            self.close()


class Drain(Pipe):
    def __init__(self, limit: int, on_overflow: Callable[[], None]) -> None:
        self.near, self.far = os.pipe()
        os.set_blocking(self.near, False)
        self.data = bytearray()
        self._limit = limit
        self._on_overflow = on_overflow
        asyncio.get_running_loop().add_reader(self.near, self._pull)

    @property
    def overflowed(self) -> bool:
        return len(self.data) > self._limit

    def text(self) -> str:
        self._pull()
        return self.data.decode(errors="replace")

    def _pull(self) -> None:
        while self.near >= 0:
            try:
                chunk = os.read(self.near, 2**16)
            except BlockingIOError:
                return
            self.data += chunk
            if not chunk or self.overflowed:
                self.close()
            if self.overflowed:
                self._on_overflow()
