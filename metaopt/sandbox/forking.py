"""What the local back ends share: a launcher that forks each job, and a template for entries."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import metaopt
from metaopt.errors import InputError
from metaopt.sandbox.access import Policy
from metaopt.sandbox.backend import Backend, Exit, Launch, LauncherLost, Unavailable
from metaopt.sandbox.launcher.wire import Message
from metaopt.sandbox.pipes import InputPipe
from metaopt.sandbox.remote import (
    LAUNCHER,
    RemoteLauncher,
    answer,
    described,
    fresh_command,
    launcher_command,
)
from metaopt.text import clip

MEGABYTE = 2**20
SHUTDOWN_SECONDS = 10


@dataclass
class Confinement:
    """What a child applies to itself before it runs the job."""

    order: Message = field(default_factory=dict)
    fds: dict[str, int] = field(default_factory=dict)
    wrapper: list[str] = field(default_factory=list)  # a program that runs the job's
    is_disk_full: Callable[[], bool] = bool


class Forking(Backend):
    """By itself it confines nothing, which is `isolation = "off"`."""

    name = isolation = "off"
    has_own_loopback = False
    launcher_wrapper: tuple[str, ...] = ()

    def __init__(self, policy: Policy, work: Path) -> None:
        super().__init__(policy, work)
        self.can_fork = sys.platform == "linux"  # macOS's frameworks do not survive a fork.
        self.template_ready: asyncio.Future[list[str]] = asyncio.Future()  # with its modules
        self._template: RemoteLauncher | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self.interpreter: list[Path] = []  # what a job must read to run Python
        self._restarting = asyncio.Lock()

    async def open(self) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self._port: int = self.listener.getsockname()[1]
        await self._start_launcher()
        self._writable = self.policy.writable()

    async def close(self) -> None:
        self.stop_launcher()
        if self.listener:
            self.listener.close()

    @property
    def port(self) -> int:
        return self._port

    async def confine(self, launch: Launch, stack: AsyncExitStack) -> Confinement:
        """What is put on `stack` is released once the job has ended."""
        return Confinement()

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[asyncio.Future[Exit]]:
        async with self._restarting:
            if not self.launcher.alive:
                self.stop_launcher()
                await self._start_launcher()
        job, limits = launch.job, launch.limits
        async with AsyncExitStack() as stack:
            confinement = await self.confine(launch, stack)
            argv = [*confinement.wrapper, *fresh_command(self.policy.python, job)]
            order = {**described(job), **confinement.order, "argv": argv, "env": launch.env}
            feed = InputPipe(json.dumps(order).encode())
            stack.callback(feed.close)
            stack.callback(os.close, feed.child_end)
            fds = {"stdin": launch.stdin, "output": launch.output, "log": launch.log}
            fds |= {"order": feed.child_end, **confinement.fds}
            launcher = (job.is_forked and self.has_template and self._template) or self.launcher
            start = {
                "do": "start",
                "memory": limits.memory_mb * MEGABYTE,
                "disk": limits.disk_mb * MEGABYTE,
                "processes": limits.processes,
            }
            if job.call == "serve":
                number, reply = self._start_template(start, fds, stack)
            else:
                number, reply = launcher.request(start, fds)
            try:
                yield _exit_of(reply, confinement)
            finally:
                if not reply.done():
                    launcher.send({"do": "kill", "job": number})
                    await asyncio.wait([reply])

    def _start_template(
        self, start: Message, fds: dict[str, int], stack: AsyncExitStack
    ) -> tuple[int, asyncio.Future[Message]]:
        ours, theirs = socket.socketpair()
        template = self._template = RemoteLauncher(ours)
        stack.callback(template.close)
        ready = self.template_ready

        def announce(facts: asyncio.Future[Message]) -> None:
            if not facts.cancelled():
                ready.set_result(facts.result()["modules"])

        template.ready.add_done_callback(announce)
        with theirs:
            return self.launcher.request(start, fds | {"control": theirs.fileno()})

    @property
    def has_template(self) -> bool:
        return bool(self._template and self._template.alive and self._template.ready.done())

    async def _start_launcher(self) -> None:
        ours, theirs = socket.socketpair()
        self.launcher = RemoteLauncher(ours)
        python = self.policy.python
        command = launcher_command(python, "serve", str(theirs.fileno()), self.name)
        if not os.access(python, os.X_OK):
            raise InputError(f"{self.policy.table}: {python} could not start: it is no program.")
        with tempfile.TemporaryFile() as log:
            try:
                with theirs:
                    self.process = subprocess.Popen(
                        [*self.launcher_wrapper, *command],
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        env=self.policy.environment(),
                        cwd="/",
                        pass_fds=[theirs.fileno()],
                        start_new_session=True,  # Ctrl-C is for metaopt, which closes the socket.
                    )
                facts = await answer(self.launcher.ready)
            except (LauncherLost, OSError) as error:
                self.stop_launcher()
                log.seek(0)
                cause = clip(log.read().decode(errors="replace").strip(), 2000) or str(error)
                if self.launcher_wrapper:
                    raise Unavailable(cause.splitlines()[-1]) from None
                raise InputError(
                    f"{self.policy.table}: {python} could not start: {cause}"
                ) from None
        self.python_path = [Path(entry) for entry in facts["path"]]
        # Where metaopt is installed in place, its source folder is on the path, but is not needed.
        own_source = Path(metaopt.__file__).parents[1]
        self.interpreter = [python, *map(Path, facts["prefixes"])]
        self.interpreter += [
            p for p in self.python_path if p != own_source or "-packages" in p.name
        ]
        self._readable = [*self.policy.readable(self.interpreter), LAUNCHER.resolve()]

    def stop_launcher(self) -> None:
        """Returns once every job, and everything that they started, is dead."""
        if self.process:
            self.launcher.close()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(SHUTDOWN_SECONDS)
            self.process.kill()
            self.process = None

    def readable(self) -> list[Path]:
        return self._readable

    def has_a_server(self) -> bool:
        import psutil

        for process in psutil.Process(self.process.pid).children(True) if self.process else ():
            with suppress(psutil.Error):
                if any(each.status == psutil.CONN_LISTEN for each in process.net_connections()):
                    return True
        return False


def _exit_of(reply: asyncio.Future[Message], confinement: Confinement) -> asyncio.Future[Exit]:
    ended: asyncio.Future[Exit] = asyncio.Future()

    def finish(_: object) -> None:
        if reply.cancelled() or ended.cancelled():
            ended.cancel()
        else:
            limit = reply.result()["limit"]
            with suppress(OSError):  # An interrupted job's folders may be gone by now.
                limit = "disk_mb" if confinement.is_disk_full() else limit
            ended.set_result(Exit(reply.result()["status"], limit))

    reply.add_done_callback(finish)
    return ended
