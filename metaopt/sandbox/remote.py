"""metaopt's end of a launcher process."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from metaopt.sandbox.backend import Exit, LauncherLost
from metaopt.sandbox.launcher.serve import MESSAGE
from metaopt.text import clip

BOOT = (
    f"import sys; sys.path[0] = {str(Path(__file__).parent)!r}; from launcher import serve;"
    " del sys.path[0]; serve.main()"
)
NAMESPACES = (
    *("unshare", "--user", "--map-current-user", "--keep-caps"),
    *("--mount", "--ipc", "--pid", "--fork", "--kill-child"),
)


class RemoteLauncher:
    def __init__(self, python: Path, env: Mapping[str, str], settings: Mapping[str, Any]) -> None:
        self._control, child_end = socket.socketpair()
        self._numbers = itertools.count()
        self._exits: dict[int, asyncio.Future[Exit]] = {}
        self._unread = b""
        self.alive = True
        command = [str(python), "-c", BOOT, str(child_end.fileno())]
        if settings["namespaces"]:
            command = [*NAMESPACES, *([] if settings["network"] else ["--net"]), *command]
        with child_end, tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as log:
            stdin.write(json.dumps(settings).encode())
            stdin.seek(0)
            self._process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=log,
                stderr=log,
                env=env,
                cwd=settings["home"] or "/",
                pass_fds=[child_end.fileno()],
                start_new_session=True,  # Ctrl-C is for metaopt, which then closes the socket
            )
            child_end.close()
            ready, descriptors, _, _ = socket.recv_fds(self._control, 1, 2)
            if not ready:
                self.close()
                log.seek(0)
                raise LauncherLost(clip(log.read().decode(errors="replace").strip(), 2000))
        self.listener = socket.socket(fileno=descriptors[0])
        self.port: int = self.listener.getsockname()[1]
        self.proc = descriptors[1]  # the sandbox's own /proc, which has no path out here
        with self._control.makefile("rb") as lines:
            self.facts: dict[str, list[str]] = json.loads(lines.readline())
        asyncio.get_running_loop().add_reader(self._control, self._read_exits)

    def expect(self) -> tuple[int, asyncio.Future[Exit]]:
        number = next(self._numbers)
        self._exits[number] = asyncio.get_running_loop().create_future()
        return number, self._exits[number]

    def send(self, action: bytes, number: int, descriptors: Sequence[int] = ()) -> None:
        try:
            socket.send_fds(self._control, [MESSAGE.pack(action, number)], descriptors)
        except OSError:
            self.close()

    def close(self) -> None:
        """Returns once every job, and everything that they started, is dead."""
        if self.alive:
            self.alive = False
            asyncio.get_running_loop().remove_reader(self._control)
            self._control.close()
            with suppress(AttributeError):
                self.listener.close()
                os.close(self.proc)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
            self._process.kill()
        while self._exits:
            self._exits.popitem()[1].cancel()

    def _read_exits(self) -> None:
        chunk = b""
        with suppress(ConnectionError):
            chunk = self._control.recv(2**16)
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for number, status, limit in map(json.loads, lines):
            self._exits.pop(number).set_result(Exit(status, limit))
        if not chunk:
            self.close()
