"""Runs jobs under one policy, each with a scratch folder and a gateway token of its own."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from landlockpy import Ruleset

import metaopt
from metaopt.concurrency import TICK, AwakeClock
from metaopt.config import SandboxConfig
from metaopt.errors import InputError, MetaoptError
from metaopt.gateway import Client
from metaopt.gateway.caller import Overrun
from metaopt.gateway.environment import PLACEHOLDER_KEYS, gateway_variables, point_codex
from metaopt.sandbox import disk, rules
from metaopt.sandbox.access import DEVICES, Policy, host_sockets
from metaopt.sandbox.launcher import kernel
from metaopt.sandbox.launcher.job import NOT_STARTED
from metaopt.sandbox.launcher.serve import KILL, PRELOAD, START
from metaopt.sandbox.pipes import InputPipe, OutputPipe
from metaopt.sandbox.remote import Exit, LauncherLost, RemoteLauncher
from metaopt.text import clip, scrub

LONGEST_LOG = 20_000  # characters kept
FILLED_DISK = "it was filling the disk with files in $TMPDIR"
NO_SANDBOX = 'To run candidate code with all of your own rights, set [sandbox] isolation = "off".'


@dataclass(frozen=True)
class Job:
    folder: Path
    stdin: str
    timeout: float  # seconds, not counting waits for the gateway
    command: str | None = None
    entry: str | None = None
    call: Literal["input", "arguments", "imports", "package"] = "input"  # what is asked of `entry`
    path: Sequence[Path] = ()  # where Python looks first
    env: Mapping[str, str] = field(default_factory=dict)
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()


class Finished(NamedTuple):
    output: str
    log: str = ""
    failure: str | None = None  # by the job's own fault


class Sandbox:
    def __init__(self, policy: Policy, work: Path, home: Path | None = None) -> None:
        """`home` is a folder of trusted modules, which may be preloaded too."""
        from metaopt.gateway.server import Server  # a run on callables does without aiohttp

        self.policy = policy
        self._scratch = work / f"{policy.table}-scratch"
        self._home = home
        self._server = Server()
        self._preloaded: list[str] = []
        self._sources: list[str] = []  # folders whose modules may be compiled ahead
        self._preloading: asyncio.Future[Exit] | None = None
        self._restarting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        if self.policy.isolation != "off" and not rules.available():
            raise InputError(
                f"No sandbox is available: it needs Linux 5.13 or later with Landlock. {NO_SANDBOX}"
            )
        await self._server.__aenter__()
        try:
            await self._start()
        except (LauncherLost, OSError) as error:
            await self._server.__aexit__()
            raise InputError(self._why_not_started(str(error))) from None
        return self

    async def __aexit__(self, *_: object) -> None:
        self._launcher.close()
        await self._server.__aexit__()

    @property
    def python_path(self) -> list[Path]:
        return [Path(entry) for entry in self._launcher.facts["path"] if entry]

    def preload(self, modules: list[str]) -> None:
        """Preloads modules that the user's own code names, since the launcher is unconfined."""
        self._preloaded += modules
        readable = [path for path, _ in self._rules if not path.startswith("/proc/")]
        readable += ["/proc", *self._sources]
        order = {"names": modules, "readable": None if self.policy.isolation == "off" else readable}
        names = InputPipe(json.dumps(order).encode())
        number, self._preloading = self._launcher.expect()
        self._launcher.send(PRELOAD, number, [names.child_end])
        os.close(names.child_end)

    async def find_imports(self, job: Job) -> Finished:
        """Its output lists, as JSON, what `preload` should be given for the job's entry.

        Each package is preloaded as soon as the entry asks for it, so none is imported twice.
        """
        job = replace(job, env={**job.env, **PLACEHOLDER_KEYS})
        self._sources.append(str(job.folder))
        while True:
            asking = replace(job, call="package", stdin=json.dumps(self._preloaded))
            if (found := await self.run(asking, None)).failure:
                return found
            if not found.output:
                return await self.run(replace(job, call="imports"), None)
            self.preload([found.output])

    async def run(self, job: Job, caller: Client | None) -> Finished:
        """Raises whatever stopped the gateway from serving the job: that is not its failure."""
        async with self._restarting:
            if not self._scratch.exists():  # A cleaner of temporary files took it, and its mount.
                self._launcher.close()
            if not self._launcher.alive:
                await self._start()
            if self._preloading and not self._preloading.done():  # not on the job's clock
                await asyncio.wait([self._preloading])
        with ExitStack() as stack:
            scratch = Path(tempfile.mkdtemp(dir=self._scratch))
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            env = {"TMPDIR": str(scratch), **job.env}
            if "HOME" not in self.policy.grants.env:
                env["HOME"] = str(scratch)
            token = ""
            if caller:
                token = stack.enter_context(self._server.admit(caller, self.policy.grants.network))
                origin, granted = f"http://127.0.0.1:{self._launcher.port}", self.policy.grants.env
                env |= gateway_variables(origin, token, granted)
                if self.policy.table == "editor" or "codex" in (job.command or ""):
                    env |= point_codex(origin, scratch, granted, env.get("METAOPT_MODEL"))
            output, log, failure = await self._supervise(job, scratch, env, caller)
            if failure and disk.is_being_filled(scratch):
                failure = FILLED_DISK
        if failure and disk.is_full_while_idle(self._scratch):
            raise MetaoptError(f"The disk that holds {self._scratch.parents[1]} is full.")
        log = clip(log, LONGEST_LOG).replace(f"{job.folder}/", "").replace(str(scratch), "$TMPDIR")
        if failure and (hint := self.policy.explain_denial(log)):
            failure += f". {hint}"
        return Finished(scrub(output, [token]), scrub(log, [token]), failure)

    async def _supervise(
        self, job: Job, scratch: Path, env: Mapping[str, str], caller: Client | None
    ) -> Finished:
        launcher = self._launcher
        number, ended = launcher.expect()
        limits = self.policy.limits
        order = {
            name: getattr(job, name) for name in ("folder", "command", "entry", "call", "path")
        }
        feeds = [InputPipe(json.dumps(order | {"env": env}, default=str).encode())]
        feeds.append(InputPipe(job.stdin.encode(errors="replace")))
        output, log = (
            OutputPipe(int(limits.output_mb * 2**20), lambda: launcher.send(KILL, number))
            for _ in range(2)
        )
        pipes = [*feeds, output, log]
        try:
            with ExitStack() as handed_over:
                descriptors = [pipe.child_end for pipe in pipes]
                for descriptor in descriptors:
                    handed_over.callback(os.close, descriptor)
                if self.policy.isolation != "off":
                    ruleset = handed_over.enter_context(self._ruleset(job, scratch))
                    descriptors.append(ruleset.fileno())
                launcher.send(START, number, descriptors)
            failure = await _wait(ended, job.timeout, scratch, caller)
        finally:
            if not ended.done():
                launcher.send(KILL, number)
                await asyncio.wait([ended], timeout=10)
            texts = output.text(), log.text()
            for pipe in pipes:
                pipe.close()
        if ended.cancelled() or log.data.startswith(NOT_STARTED):
            raise LauncherLost(f"A sandboxed process could not be run. {clip(texts[1], 300)}")
        if output.overflowed or log.overflowed:
            failure = f"it wrote more than {limits.output_mb:g} MB of output (sandbox.output_mb)"
        return Finished(*texts, failure or _describe(ended.result(), limits))

    def _ruleset(self, job: Job, scratch: Path) -> Ruleset:
        own = rules.rules(rules.READ, [job.folder, *job.read])
        own += rules.rules(rules.WRITE, [scratch, *job.write])
        port = None if self.policy.grants.network else self._launcher.port
        return rules.ruleset([*self._rules, *own], port)

    async def _start(self) -> None:
        policy, limits = self.policy, self.policy.limits
        self._scratch.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._scratch.mkdir(exist_ok=True)
        writable = policy.writable()
        settings = {
            "namespaces": policy.isolation == "full",
            "network": policy.grants.network,
            "writable": [str(path) for path in (self._scratch, *writable)],
            "sockets": host_sockets() if policy.isolation == "full" else [],
            "memory": limits.memory_mb * 2**20,
            "processes": limits.processes,
            "home": self._home and str(self._home),
        }
        self._launcher = launcher = RemoteLauncher(policy.python, policy.environment(), settings)
        await self._server.listen(launcher.listener)
        # Where metaopt is installed in place, its source folder is on the path, but is not needed.
        own_source = Path(metaopt.__file__).parents[1]
        interpreter = [*map(Path, launcher.facts["prefixes"])]
        interpreter += [p for p in self.python_path if p != own_source or "-packages" in p.name]
        readable = [Path(f"/proc/self/fd/{launcher.proc}"), *policy.readable(interpreter)]
        self._rules = rules.rules(rules.READ, readable)
        self._rules += rules.rules(rules.WRITE, [*writable, *map(Path, DEVICES)])
        if self._preloaded:
            modules, self._preloaded = self._preloaded, []
            self.preload(modules)

    def _why_not_started(self, cause: str) -> str:
        in_namespaces = "unshare" in cause or kernel.set_up_namespaces.__name__ in cause
        if self.policy.isolation != "full" or not in_namespaces:
            return f"{self.policy.table}: {self.policy.python} could not start: {cause}"
        return (
            f"The sandbox could not make its namespaces: {cause.splitlines()[-1]}\n"
            "Allow unprivileged user namespaces (on Ubuntu: sysctl"
            " kernel.apparmor_restrict_unprivileged_userns=0), or set [sandbox] isolation ="
            f' "files", which guards files but the network only in part. {NO_SANDBOX}'
        )

    def scratch_folder(self) -> tempfile.TemporaryDirectory[str]:
        """A place that a job can be granted to write in."""
        return tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True)


async def _wait(
    ended: asyncio.Future[Exit], timeout: float, scratch: Path, caller: Client | None
) -> str | None:
    """Returns why the job must be stopped, or None once it has ended."""
    clock = AwakeClock()
    events: list[asyncio.Future[Exit] | asyncio.Future[Exception]] = [ended]
    events += [caller.fault] if caller else []
    while (left := timeout - clock.read() + (caller.waited if caller else 0)) > 0:
        pause = min(max(left, 0.02), TICK)
        await asyncio.wait(events, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
        if caller and caller.fault.done():
            if isinstance(fault := caller.fault.result(), Overrun):
                return f"it used {fault}"
            raise fault
        if ended.done():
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
