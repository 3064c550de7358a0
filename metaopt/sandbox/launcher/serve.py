"""The launcher's loop: start jobs, hold them to their limits, and leave nothing running."""

from __future__ import annotations

import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

from . import job, kernel, namespaces, processes, template, wire
from .wire import Message

CHECK_EVERY = 0.2  # seconds


class Launcher:
    def __init__(self, control: socket.socket, inherited: job.Inherited) -> None:
        self.control = control
        self.inherited = inherited
        self.namespaces: dict[str, int] = {}  # its own, if it makes others for its jobs
        self.jobs: dict[int, Message] = {}  # by process id

    def serve(self) -> None:
        """Returns when metaopt closes the socket, as its death does too."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if sys.platform == "linux":
            kernel.adopt_orphans()
        checked = time.monotonic()
        try:
            facts = {"prefixes": [sys.prefix, sys.base_prefix], "path": sys.path}
            wire.send(self.control, {"number": 0, **facts, "modules": list(sys.modules)})
            while True:
                ready = select.select([self.control.fileno(), woken], [], [], CHECK_EVERY)[0]
                if woken in ready:
                    os.read(woken, 4096)
                self.reap()
                if self.control.fileno() in ready:
                    self.handle(wire.receive(self.control))
                if time.monotonic() - checked > CHECK_EVERY:
                    self.enforce_limits()
                    checked = time.monotonic()
        except (EOFError, ConnectionError):
            return
        finally:
            self.shut_down()

    def handle(self, message: Message) -> None:
        descriptors = [*message["fds"].values()]
        if message["do"] == "start":
            if (pid := os.fork()) == 0:
                job.run_in_child(message, self.inherited, _serve_as_template)
            self.jobs[pid] = message
        elif message["do"] == "kill":
            self.kill([pid for pid in self.jobs if self.jobs[pid]["number"] == message["job"]])
        else:
            made: dict[str, int] = {}
            reply = {"number": message["number"]}
            try:
                namespaces.make(message, self.namespaces, made)
            except OSError as error:
                reply["error"] = error.strerror
            wire.send(self.control, reply, made)
            descriptors += made.values()
        for descriptor in descriptors:
            os.close(descriptor)

    def reap(self) -> None:
        ended = []
        with suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = child
                if started := self.jobs.pop(pid, None):
                    with suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)
                    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
                    limit = started.get("passed", "memory_mb" if peak > started["memory"] else None)
                    code = os.waitstatus_to_exitcode(status)
                    ended.append({"number": started["number"], "status": code, "limit": limit})
        if ended:
            self.kill_orphans()
        for end in ended:
            wire.send(self.control, end)

    def kill(self, roots: list[int]) -> None:
        if roots:
            table = processes.table()
            for pid in (pid for root in roots for pid in table.family(root)):
                processes.kill(pid)

    def kill_orphans(self) -> None:
        """A job adopts its own orphans, so any other child here has outlived its job."""
        while orphans := [pid for pid in processes.own_children() if pid not in self.jobs]:
            self.kill(orphans)
            for pid in orphans:
                os.waitpid(pid, 0)

    def enforce_limits(self) -> None:
        """A template holds its own jobs to theirs."""
        limited = {pid: job for pid, job in self.jobs.items() if "control" not in job["fds"]}
        if not limited:
            return
        table = processes.table()
        for root, started in limited.items():
            family = table.family(root)
            if len(family) > started["processes"]:
                started["passed"] = "processes"
            elif sum(table.resident[pid] for pid in family) > started["memory"]:
                started["passed"] = "memory_mb"
            else:
                continue
            for pid in family:
                processes.kill(pid)

    def shut_down(self) -> None:
        self.kill(list(self.jobs))
        self.jobs.clear()
        self.kill_orphans()


def _serve_as_template(order: Message) -> None:
    """Imports an entry's packages in a confined job, which then launches jobs of its own."""
    control = socket.socket(fileno=job.CONTROL)
    template.preload(order["path"], sys.stdin.read())
    Launcher(control, job.Inherited(order["env"], is_template=True)).serve()


def main(descriptor: str, isolation: str) -> None:
    with socket.socket(fileno=int(descriptor)) as inherited:
        control = inherited.dup()  # `select` cannot take a number as high as a busy run's
    launcher = Launcher(control, job.Inherited({}, is_template=False))
    if isolation == "namespaces":
        launcher.namespaces = namespaces.set_up()
    launcher.serve()
