"""Runs jobs under one policy, each with a scratch folder and a gateway token of its own."""

from __future__ import annotations

import asyncio
import logging
import os
import shlex
import signal
import socket
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from metaopt.concurrency import TICK, AwakeClock, finish_in_thread
from metaopt.config import SandboxConfig
from metaopt.errors import InputError, MetaoptError
from metaopt.gateway import Client
from metaopt.gateway.caller import Overrun
from metaopt.gateway.environment import gateway_variables, point_codex
from metaopt.sandbox import disk
from metaopt.sandbox.access import Policy
from metaopt.sandbox.backend import Exit, Finished, Job, Launch, LauncherLost, Unavailable
from metaopt.sandbox.choice import BackendFactory, backends
from metaopt.sandbox.denials import Denials
from metaopt.sandbox.launcher.wire import NOT_STARTED
from metaopt.sandbox.pipes import InputPipe, OutputPipe
from metaopt.sandbox.ports import PortClashes
from metaopt.sandbox.probe import probe
from metaopt.text import clip, scrub

LONGEST_LOG = 20_000  # characters kept
FALLBACK = 'Using the %s sandbox, the strongest that works here. `isolation = "full"` says why.'
NO_SANDBOX = 'To run candidate code with all of your own rights, set [sandbox] isolation = "off".'

log = logging.getLogger("metaopt")


class ScratchFolder(tempfile.TemporaryDirectory[str]):
    """With `async with`, a thread removes it, so that other jobs do not wait for the disk."""

    async def __aenter__(self) -> Path:
        return Path(self.name)

    async def __aexit__(self, *_: object) -> None:
        await finish_in_thread(self.cleanup)


class Sandbox:
    def __init__(
        self,
        policy: Policy,
        work: Path,
        backend: BackendFactory | None = None,
    ) -> None:
        """`backend` takes the place of those that the policy's `[sandbox]` table allows."""
        from metaopt.gateway.server import Server  # a run on callables does without aiohttp

        self._canary = work / f"{policy.table}-canary"
        self.policy = replace(policy, hidden=[*policy.hidden, self._canary])
        self._is_stated = bool(backend or policy.limits.backend)
        self._choices = [backend] if backend else backends(policy.limits)
        self._work = work = work.resolve()
        self.scratch = work / f"{policy.table}-scratch"
        self._server = Server()
        self._stack = AsyncExitStack()
        self._running = 0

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
                    if reasons and self.policy.table == "agent":
                        log.info(FALLBACK, self.backend.name)
                    self._stack = stack.pop_all()
                    return self
        last_resort = [] if self._is_stated else [NO_SANDBOX]
        raise InputError("\n".join(["No sandbox is available.", *reasons, *last_resort]))

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _open_backend(self) -> AsyncExitStack:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.backend.close)
            await self.backend.open()
            if listener := self.backend.listener:
                await stack.enter_async_context(self._server.listening(listener))
            self._ports = PortClashes(self.backend)
            if self.policy.is_confined:
                with self.scratch_folder() as folder:
                    run = partial(self.run, caller=None)
                    await probe(run, self.policy, self._canary, Path(folder), self.backend.port)
            return stack.pop_all()

    def _make_folders(self) -> None:
        self._work.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.scratch.mkdir(exist_ok=True)

    def gateway_variables(self, token: str) -> dict[str, str]:
        return gateway_variables(self._origin, token, self.policy.grants.env)

    @property
    def _origin(self) -> str:
        return f"http://127.0.0.1:{self.backend.port}"

    async def run(self, job: Job, caller: Client | None) -> Finished:
        """Returns once all of the job's processes have ended.

        Raises whatever stopped the gateway from serving the job: that is not its failure.
        """
        if job.mounts and not self.backend.can_mount:
            raise InputError(
                f"The {self.backend.name} sandbox cannot show a folder at {job.mounts[0].target}."
            )
        if job.network is None:
            job = replace(job, network=self.policy.grants.network)
        if job.call == "serve":
            return await self._run(job, caller)
        self._running += 1
        try:
            done = await self._ports.run(partial(self._run, job, caller))
        finally:
            self._running -= 1
        if done.failure and not self._running and disk.is_full(self.scratch):
            raise MetaoptError(f"The disk that holds {self._work.parent} is full.")
        return done

    async def _run(self, job: Job, caller: Client | None) -> Finished:
        may_run_codex = self.policy.table == "editor" or "codex" in (job.command or "")
        async with AsyncExitStack() as stack:
            scratch = self.scratch / "none"
            if may_run_codex or self.backend.temp_folder(scratch) == scratch:
                scratch = await stack.enter_async_context(self.scratch_folder())
            temp, token = self.backend.temp_folder(scratch), ""
            env = self._environment(job, temp)
            if caller:
                token = stack.enter_context(self._server.admit(caller, bool(job.network)))
                env |= self.gateway_variables(token)
                if may_run_codex:
                    model = env.get("METAOPT_MODEL")
                    codex = point_codex(self._origin, scratch, self.policy.grants.env, model)
                    env |= {name: str(temp / Path(path).name) for name, path in codex.items()}
            output, log, failure, _ = await self._supervise(job, scratch, env, caller)
        log = clip(log, LONGEST_LOG).replace(f"{job.folder}/", "")
        said = log + clip(output, LONGEST_LOG) if failure else log
        said = said if job.takes_grants else ""
        hint = said and Denials(self.policy, self.backend, job, temp).explain(said, bool(failure))
        log = log.replace(str(temp), "$TMPDIR")
        if hint and failure:
            failure += f". {hint.removesuffix('.')}"
        elif hint:  # The job went on without what it was denied, and may answer worse for it.
            log += f"\n{hint}"
        return Finished(scrub(output, [token]), scrub(log, [token]), failure)

    def _environment(self, job: Job, temp: Path) -> dict[str, str]:
        env = {"TMPDIR": str(temp), **job.env}
        if "HOME" not in self.policy.grants.env:
            env["HOME"] = str(temp)
        # An HTTP client takes 20 ms to load a bundle of certificates, but reads a folder only on
        # demand. A job with no network never needs one.
        if self.policy.is_confined and not (
            job.network or "SSL_CERT_DIR" in self.policy.grants.env
        ):
            env["SSL_CERT_DIR"] = "/etc/ssl/certs"
        # Given a test in $TMPDIR, pytest would list the folder that holds every job's, and fail.
        if self.policy.is_confined and not self.backend.can_mount:
            stated = {**self.policy.environment(), **env}.get("PYTEST_ADDOPTS", "")
            env["PYTEST_ADDOPTS"] = f"--confcutdir={shlex.quote(str(temp))} {stated}"
        return env

    async def _supervise(
        self, job: Job, scratch: Path, env: Mapping[str, str], caller: Client | None
    ) -> Finished:
        limits = self.policy.limits
        if job.memory_mb:
            limits = limits.model_copy(update={"memory_mb": job.memory_mb})
        overuse = partial(disk.overuse, scratch, job.growth, job.disk_mb or limits.disk_mb)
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
            launch = Launch(job, bool(job.network), limits, scratch, env, *ends, serve)
            async with self.backend.start(launch) as ended:
                failure = await _wait([ended, overflow], job.timeout, overuse, caller)
            texts = output.text(), log.text()
        if ended.cancelled() or log.data.startswith(NOT_STARTED):
            raise LauncherLost(f"A sandboxed process could not be run. {clip(texts[1], 300)}")
        if overflow.done():
            failure = f"it wrote more than {limits.output_mb:g} MB of output (sandbox.output_mb)"
        return Finished(*texts, overuse() or failure or _describe(ended.result(), limits))

    def scratch_folder(self) -> ScratchFolder:
        """A place that a job can be granted to write in."""
        if not self.scratch.is_dir():  # A cleaner of temporary files has taken it.
            self._make_folders()
        return ScratchFolder(dir=self.scratch, ignore_cleanup_errors=True)


async def _wait(
    ends: list[asyncio.Future[Any]],
    timeout: float,
    overuse: Callable[[], str | None],
    caller: Client | None,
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
        if failure := overuse():
            return failure
    return f"it timed out after {timeout:g} s"


def _describe(end: Exit, limits: SandboxConfig) -> str | None:
    status, limit = end
    if limit:
        return f"it passed the limit of sandbox.{limit} = {getattr(limits, limit)}"
    if status < 0:
        return f"it was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}" if status else None
