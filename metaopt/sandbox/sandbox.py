"""Runs jobs under one policy, each with a scratch folder and a gateway token of its own."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import socket
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from metaopt.concurrency import TICK, AwakeClock
from metaopt.config import SandboxConfig
from metaopt.errors import InputError, MetaoptError
from metaopt.gateway import Client
from metaopt.gateway.caller import Overrun
from metaopt.gateway.environment import PLACEHOLDER_KEYS, gateway_variables, point_codex
from metaopt.sandbox import disk
from metaopt.sandbox.access import Policy
from metaopt.sandbox.backend import Exit, Finished, Job, Launch, LauncherLost, Unavailable
from metaopt.sandbox.choice import BackendFactory, backends
from metaopt.sandbox.forking import Forking
from metaopt.sandbox.launcher.job import NOT_STARTED
from metaopt.sandbox.pipes import InputPipe, OutputPipe
from metaopt.sandbox.probe import probe
from metaopt.text import clip, scrub

LONGEST_LOG = 20_000  # characters kept
FILLED_DISK = "it was filling the disk with files in $TMPDIR"
NO_SANDBOX = 'To run candidate code with all of your own rights, set [sandbox] isolation = "off".'


class Sandbox:
    def __init__(
        self,
        policy: Policy,
        work: Path,
        home: Path | None = None,
        backend: BackendFactory | None = None,
    ) -> None:
        """`backend` takes the place of those that the policy's `[sandbox]` table allows."""
        from metaopt.gateway.server import Server  # a run on callables does without aiohttp

        self._canary = work / f"{policy.table}-canary"
        self.policy = replace(policy, hidden=[*policy.hidden, self._canary], home=home)
        self._choices = [backend] if backend else backends(policy.limits)
        self._work = work
        self._scratch = work / f"{policy.table}-scratch"
        self._server = Server()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        """Opens the first back end that works here."""
        self._make_folders()
        self._canary.touch()
        reasons = []
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._server)
            for choice in self._choices:
                self.backend = choice(self.policy, self._work)
                try:
                    stack.push_async_exit(await self._open_backend())
                except (Unavailable, LauncherLost) as error:
                    reasons.append(f"{self.backend.name}: {error}")
                else:
                    self._stack = stack.pop_all()
                    return self
        raise InputError("\n".join(["No sandbox is available.", *reasons, NO_SANDBOX]))

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _open_backend(self) -> AsyncExitStack:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.backend.close)
            await self.backend.open()
            if self.policy.isolation != "off":
                with self.scratch_folder() as folder:
                    run = partial(self.run, caller=None)
                    await probe(run, self.policy, self._canary, Path(folder), self.backend.port)
            return stack.pop_all()

    def _make_folders(self) -> None:
        self._work.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._scratch.mkdir(exist_ok=True)

    def preload(self, modules: list[str]) -> None:
        if isinstance(self.backend, Forking):
            self.backend.preload(modules)

    async def find_imports(self, job: Job) -> Finished:
        """Its output lists, as JSON, what `preload` should be given for the job's entry.

        Each package is preloaded as soon as the entry asks for it, so none is imported twice.
        """
        job = replace(job, env={**job.env, **PLACEHOLDER_KEYS})
        if not isinstance(self.backend, Forking):
            return Finished("[]")
        self.backend.sources.append(str(job.folder))
        while True:
            asking = replace(job, call="package", stdin=json.dumps(self.backend.preloaded))
            if (found := await self.run(asking, None)).failure:
                return found
            if not found.output:
                return await self.run(replace(job, call="imports"), None)
            self.preload([found.output])

    async def run(self, job: Job, caller: Client | None) -> Finished:
        """Returns once all of the job's processes have ended.

        Raises whatever stopped the gateway from serving the job: that is not its failure.
        """
        if job.mounts and not self.backend.can_mount:
            raise InputError(
                f"The {self.backend.name} sandbox cannot show a folder at {job.mounts[0].target}."
            )
        self._make_folders()  # A cleaner of temporary files may have taken them.
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(self.scratch_folder()))
            temp = self.backend.temp_folder(scratch)
            env = {"TMPDIR": str(temp), **job.env}
            if "HOME" not in self.policy.grants.env:
                env["HOME"] = str(temp)
            token = ""
            if caller:
                token = stack.enter_context(self._server.admit(caller, self._has_network(job)))
                origin, granted = f"http://127.0.0.1:{self.backend.port}", self.policy.grants.env
                env |= gateway_variables(origin, token, granted)
                if self.policy.table == "editor" or "codex" in (job.command or ""):
                    codex = point_codex(origin, scratch, granted, env.get("METAOPT_MODEL"))
                    env |= {name: str(temp / Path(path).name) for name, path in codex.items()}
            output, log, failure = await self._supervise(job, scratch, env, caller)
            if failure and disk.is_being_filled(scratch):
                failure = FILLED_DISK
        if failure and disk.is_full_while_idle(self._scratch):
            raise MetaoptError(f"The disk that holds {self._scratch.parents[1]} is full.")
        log = clip(log, LONGEST_LOG).replace(f"{job.folder}/", "").replace(str(temp), "$TMPDIR")
        if failure and (hint := self.policy.explain_denial(log)):
            failure += f". {hint}"
        return Finished(scrub(output, [token]), scrub(log, [token]), failure)

    async def _supervise(
        self, job: Job, scratch: Path, env: Mapping[str, str], caller: Client | None
    ) -> Finished:
        limits = self.policy.limits
        if job.memory_mb:
            limits = limits.model_copy(update={"memory_mb": job.memory_mb})
        overflow: asyncio.Future[None] = asyncio.Future()
        async with AsyncExitStack() as stack:

            async def serve(listener: socket.socket) -> None:
                await stack.enter_async_context(self._server.listening(listener))

            stdin = InputPipe(job.stdin.encode(errors="replace"))
            output, log = (OutputPipe(int(limits.output_mb * 2**20), overflow) for _ in range(2))
            for pipe in (stdin, output, log):
                stack.callback(pipe.close)
                stack.callback(os.close, pipe.child_end)
            ends = stdin.child_end, output.child_end, log.child_end
            launch = Launch(job, self._has_network(job), limits, scratch, env, *ends, serve)
            async with self.backend.start(launch) as ended:
                failure = await _wait([ended, overflow], job.timeout, scratch, caller)
            texts = output.text(), log.text()
        if ended.cancelled() or log.data.startswith(NOT_STARTED):
            raise LauncherLost(f"A sandboxed process could not be run. {clip(texts[1], 300)}")
        if overflow.done():
            failure = f"it wrote more than {limits.output_mb:g} MB of output (sandbox.output_mb)"
        return Finished(*texts, failure or _describe(ended.result(), limits))

    def _has_network(self, job: Job) -> bool:
        return self.policy.grants.network if job.network is None else job.network

    def scratch_folder(self) -> tempfile.TemporaryDirectory[str]:
        """A place that a job can be granted to write in."""
        return tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True)


async def _wait(
    ends: list[asyncio.Future[Any]], timeout: float, scratch: Path, caller: Client | None
) -> str | None:
    """Returns why the job must be stopped, or None once it has ended."""
    clock = AwakeClock()
    events = [*ends, caller.fault] if caller else ends
    while (left := timeout - clock.read() + (caller.waited if caller else 0)) > 0:
        pause = min(max(left, 0.02), TICK)
        await asyncio.wait(events, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
        if caller and caller.fault.done():
            if isinstance(fault := caller.fault.result(), Overrun):
                return f"it used {fault}"
            raise fault
        if any(end.done() for end in ends):
            return None
        if disk.is_being_filled(scratch):
            return FILLED_DISK
    return f"it timed out after {timeout:g} s"


def _describe(end: Exit, limits: SandboxConfig) -> str | None:
    status, limit = end
    if limit:
        return f"it passed the limit of sandbox.{limit} = {getattr(limits, limit)}"
    if status < 0:
        return f"it was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}" if status else None
