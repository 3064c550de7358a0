"""Linux without namespaces: Landlock guards files, and a seccomp filter guards sockets."""

from __future__ import annotations

from contextlib import AsyncExitStack
from pathlib import Path

from metaopt.sandbox import rules
from metaopt.sandbox.access import DEVICES, without
from metaopt.sandbox.backend import Launch, Unavailable
from metaopt.sandbox.broker import broker_sockets, can_broker, filter_order
from metaopt.sandbox.forking import Confinement, Forking

TERMINALS = (Path("/dev/ptmx"), Path("/dev/tty"))  # The broker opens a new terminal's other end.


class Landlock(Forking):
    name = "landlock"
    isolation = "files"
    has_own_loopback = True

    async def open(self) -> None:
        rules.require_landlock()
        if not can_broker():
            raise Unavailable("it needs libseccomp 2.5 or later, and seccomp's notifications.")
        await super().open()
        self._rules = rules.rules(rules.READ, [Path("/proc"), *self.readable()])
        self._rules += rules.rules(rules.WRITE, [*self._writable, *map(Path, DEVICES), *TERMINALS])
        # multiprocessing keeps its locks there, under names that no other job can list.
        barred = [*self.policy.hidden, *self.policy.private, self.work]
        self._rules += rules.rules(rules.UNLISTED, without([Path("/dev/shm")], barred))

    async def confine(self, launch: Launch, stack: AsyncExitStack) -> Confinement:
        job, is_template = launch.job, launch.job.call == "serve"
        # A template's forks can only narrow its rules, and their folders lie beside its own.
        own = [launch.scratch.parent if is_template else launch.scratch, *job.write]
        allowed = [*self._rules, *rules.rules(rules.READ, [job.folder, *job.read])]
        allowed += rules.rules(rules.WRITE, own)
        ruleset = stack.enter_context(rules.ruleset(allowed, launch.network))
        confinement = Confinement(fds={"ruleset": ruleset.fileno()})
        if is_template:  # A process can have only one broker, so that is left to its forks.
            confinement.order = filter_order(launch.network, is_confined=True, is_brokered=False)
        else:
            folders = [*self._writable, *own]
            broker_sockets(confinement, stack, self.port, launch.network, folders)
        return confinement
