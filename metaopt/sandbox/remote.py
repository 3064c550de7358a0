"""metaopt's end of a launcher, and the commands that start the launcher's code."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import socket
from collections.abc import Mapping
from pathlib import Path

from metaopt.sandbox.backend import Job, LauncherLost
from metaopt.sandbox.launcher import wire
from metaopt.sandbox.launcher.wire import Message

LAUNCHER = Path(__file__).with_name("launcher")  # A job must be able to read this folder.
# The package gets a name that no agent uses, and the working folder cannot shadow what it imports.
BOOT = """\
import sys
sys.path[:] = filter(None, sys.path)
package = sys.modules["_metaopt"] = type(sys)("_metaopt")
package.__path__ = [{folder!r}]
arguments, sys.argv[1:] = sys.argv[1:], []
__import__("_metaopt.{module}").{module}.main(*arguments)
"""


def launcher_command(python: Path, module: str, *arguments: str) -> list[str]:
    return [str(python), "-c", BOOT.format(folder=str(LAUNCHER), module=module), *arguments]


def described(job: Job) -> Message:
    """What the launcher needs in order to call an entry."""
    path = [str(folder) for folder in job.path]
    return {"folder": str(job.folder), "entry": job.entry, "call": job.call, "path": path}


def fresh_command(python: Path, job: Job) -> list[str]:
    """The job as a program to run. An entry's result is its stdout."""
    if job.command:
        return ["/bin/sh", "-c", job.command]
    return launcher_command(python, "entry", json.dumps(described(job)))


class RemoteLauncher:
    """Matches replies to requests. When the launcher is lost, those still awaited are cancelled."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._numbers = itertools.count(1)
        self.ready: asyncio.Future[Message] = asyncio.Future()
        self._replies = {0: self.ready}
        self.alive = True
        asyncio.get_running_loop().add_reader(control, self._receive)

    def request(
        self, message: Message, fds: Mapping[str, int] | None = None
    ) -> tuple[int, asyncio.Future[Message]]:
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.Future()
        self.send(message | {"number": number}, fds)
        return number, reply

    def send(self, message: Message, fds: Mapping[str, int] | None = None) -> None:
        try:
            wire.send(self._control, message, fds)
        except OSError:
            self.close()

    def close(self) -> None:
        """The launcher then ends its jobs, and itself."""
        if self.alive:
            self.alive = False
            asyncio.get_running_loop().remove_reader(self._control)
            self._control.close()
        while self._replies:
            self._replies.popitem()[1].cancel()

    def _receive(self) -> None:
        try:
            message = wire.receive(self._control)
        except (EOFError, ConnectionError):
            self.close()
            return
        if (reply := self._replies.pop(message["number"])).cancelled():
            for descriptor in message["fds"].values():
                os.close(descriptor)
        else:
            reply.set_result(message)


async def answer(reply: asyncio.Future[Message]) -> Message:
    """Tells a lost launcher from a cancelled caller, which a plain `await` cannot."""
    try:
        await asyncio.wait([reply])
    finally:
        reply.cancel()
    if reply.cancelled():
        raise LauncherLost("The sandbox's launcher ended.")
    return reply.result()
