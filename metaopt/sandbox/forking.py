"""The back end whose jobs are forks of a launcher."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from landlockpy import Ruleset

import metaopt
from metaopt.sandbox import rules
from metaopt.sandbox.access import DEVICES, Policy, host_sockets
from metaopt.sandbox.backend import Backend, Exit, Job, Launch, LauncherLost, Unavailable
from metaopt.sandbox.launcher import kernel
from metaopt.sandbox.launcher.serve import KILL, PRELOAD, START
from metaopt.sandbox.pipes import InputPipe
from metaopt.sandbox.remote import RemoteLauncher


class Forking(Backend):
    name = "landlock"
    has_own_loopback = False

    def __init__(self, policy: Policy, work: Path) -> None:
        super().__init__(policy, work)
        self._scratch = work / f"{policy.table}-scratch"
        self._mark = work / f"{policy.table}-mounted"
        self._port = 0
        self.preloaded: list[str] = []
        self.sources: list[str] = []  # folders whose modules may be compiled ahead
        self._preloading: asyncio.Future[Exit] | None = None
        self._restarting = asyncio.Lock()

    async def open(self) -> None:
        if self.policy.isolation != "off" and not rules.available():
            raise Unavailable("it needs Linux 5.13 or later with Landlock.")
        try:
            await self._start()
        except (LauncherLost, OSError) as error:
            raise Unavailable(self._why_not_started(str(error))) from None

    async def close(self) -> None:
        if self._port:
            self._launcher.close()

    @property
    def port(self) -> int:
        return self._port

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[asyncio.Future[Exit]]:
        async with self._restarting:
            if not self._mark.exists():  # A cleaner of temporary files took the scratch mount.
                self._launcher.close()
            if not self._launcher.alive:
                await self._start()
            if self._preloading and not self._preloading.done():  # not on the job's clock
                await asyncio.wait([self._preloading])
        launcher, job = self._launcher, launch.job
        await launch.serve(launcher.listener.dup())
        number, ended = launcher.expect()
        order = {
            name: getattr(job, name) for name in ("folder", "command", "entry", "call", "path")
        }
        feed = InputPipe(json.dumps(order | {"env": launch.env}, default=str).encode())
        try:
            with ExitStack() as handed_over:
                handed_over.callback(os.close, feed.child_end)
                descriptors = [feed.child_end, launch.stdin, launch.output, launch.log]
                if self.policy.isolation != "off":
                    ruleset = handed_over.enter_context(self._ruleset(job, launch.scratch))
                    descriptors.append(ruleset.fileno())
                launcher.send(START, number, descriptors)
            yield ended
        finally:
            if not ended.done():
                launcher.send(KILL, number)
                await asyncio.wait([ended])
            feed.close()

    def preload(self, modules: list[str]) -> None:
        """Preloads modules that the user's own code names, since the launcher is unconfined."""
        self.preloaded += modules
        readable = [path for path, _ in self._rules if not path.startswith("/proc/")]
        readable += ["/proc", *self.sources]
        order = {"names": modules, "readable": None if self.policy.isolation == "off" else readable}
        names = InputPipe(json.dumps(order).encode())
        number, self._preloading = self._launcher.expect()
        self._launcher.send(PRELOAD, number, [names.child_end])
        os.close(names.child_end)

    def _ruleset(self, job: Job, scratch: Path) -> Ruleset:
        own = rules.rules(rules.READ, [job.folder, *job.read])
        own += rules.rules(rules.WRITE, [scratch, *job.write])
        port = None if self.policy.grants.network else self._launcher.port
        return rules.ruleset([*self._rules, *own], port)

    async def _start(self) -> None:
        policy, limits = self.policy, self.policy.limits
        self._mark.touch()
        writable = policy.writable()
        settings = {
            "namespaces": policy.isolation == "full",
            "network": policy.grants.network,
            "writable": [str(path) for path in (self._scratch, *writable)],
            "sockets": host_sockets() if policy.isolation == "full" else [],
            "memory": limits.memory_mb * 2**20,
            "processes": limits.processes,
            "port": self._port,
            "home": policy.home and str(policy.home),
        }
        self._launcher = launcher = RemoteLauncher(policy.python, policy.environment(), settings)
        self.python_path = [Path(entry) for entry in launcher.facts["path"] if entry]
        self._port = launcher.port
        # Where metaopt is installed in place, its source folder is on the path, but is not needed.
        own_source = Path(metaopt.__file__).parents[1]
        interpreter = [*map(Path, launcher.facts["prefixes"])]
        interpreter += [p for p in self.python_path if p != own_source or "-packages" in p.name]
        readable = [Path(f"/proc/self/fd/{launcher.proc}"), *policy.readable(interpreter)]
        self._rules = rules.rules(rules.READ, readable)
        self._rules += rules.rules(rules.WRITE, [*writable, *map(Path, DEVICES)])
        if self.preloaded:
            modules, self.preloaded = self.preloaded, []
            self.preload(modules)

    def _why_not_started(self, cause: str) -> str:
        in_namespaces = "unshare" in cause or kernel.set_up_namespaces.__name__ in cause
        if self.policy.isolation != "full" or not in_namespaces:
            return f"{self.policy.table}: {self.policy.python} could not start: {cause}"
        return (
            f"The sandbox could not make its namespaces: {cause.splitlines()[-1]}\n"
            "Allow unprivileged user namespaces (on Ubuntu: sysctl"
            " kernel.apparmor_restrict_unprivileged_userns=0), or set [sandbox] isolation ="
            f' "files", which guards files but the network only in part.'
        )
