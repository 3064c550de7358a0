"""Pipes to a job, served by the event loop so that none can block it."""

from __future__ import annotations

import asyncio
import os


class Pipe:
    """`child_end` is the job's end, which whoever made the pipe must close."""

    parent_end: int
    child_end: int

    def close(self) -> None:
        if self.parent_end >= 0:
            asyncio.get_running_loop().remove_reader(self.parent_end)
            asyncio.get_running_loop().remove_writer(self.parent_end)
            os.close(self.parent_end)
            self.parent_end = -1


class InputPipe(Pipe):
    def __init__(self, data: bytes) -> None:
        self.child_end, self.parent_end = os.pipe()
        os.set_blocking(self.parent_end, False)
        self._rest = memoryview(data)
        self._push()
        if self.parent_end >= 0:
            asyncio.get_running_loop().add_writer(self.parent_end, self._push)

    def _push(self) -> None:
        try:
            self._rest = self._rest[os.write(self.parent_end, self._rest) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # a job need not read its input
            self._rest = self._rest[:0]
        if not self._rest:
            self.close()


class OutputPipe(Pipe):
    def __init__(self, limit: int, overflow: asyncio.Future[None]) -> None:
        self.parent_end, self.child_end = os.pipe()
        os.set_blocking(self.parent_end, False)
        self.data = bytearray()
        self._limit = limit
        self._overflow = overflow
        asyncio.get_running_loop().add_reader(self.parent_end, self._pull)

    @property
    def overflowed(self) -> bool:
        return len(self.data) > self._limit

    def text(self) -> str:
        self._pull()
        return self.data.decode(errors="replace")

    def _pull(self) -> None:
        while self.parent_end >= 0:
            try:
                chunk = os.read(self.parent_end, 2**16)
            except BlockingIOError:
                return
            self.data += chunk
            if not chunk or self.overflowed:
                self.close()
            if self.overflowed and not self._overflow.done():
                self._overflow.set_result(None)
