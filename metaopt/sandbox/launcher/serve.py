"""The launcher's loop: start jobs, hold them to their limits, and leave nothing running."""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import struct
import sys
import time
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import job, kernel, warm

MESSAGE = struct.Struct("cq")  # what to do, and to which job
START, KILL, PRELOAD = b"s", b"k", b"p"
CHECK_EVERY = 0.2  # seconds
PAGE = os.sysconf("SC_PAGE_SIZE")


class Launcher:
    def __init__(self, control: socket.socket, settings: dict[str, Any]) -> None:
        self.control = control
        self.settings = settings
        self.jobs: dict[int, int] = {}  # by process id
        self.broken_limit: dict[int, str] = {}

    def serve(self) -> None:
        """Returns when metaopt closes the socket, as its death does too."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        checked = time.monotonic()
        while True:
            ready = select.select([self.control.fileno(), woken], [], [], CHECK_EVERY)[0]
            if woken in ready:
                os.read(woken, 4096)
            self.reap()
            if self.control.fileno() in ready and not self.handle_message():
                return
            if self.jobs and time.monotonic() - checked > CHECK_EVERY:
                self.enforce_limits()
                checked = time.monotonic()

    def handle_message(self) -> bool:
        message, descriptors, _, _ = socket.recv_fds(self.control, MESSAGE.size, 8)
        if not message:
            return False
        action, number = MESSAGE.unpack(message)
        if action == START:
            if (pid := os.fork()) == 0:
                self.control.close()
                job.run_in_child(descriptors, self.settings)
            self.jobs[pid] = number
        elif action == KILL:
            for pid in [pid for pid in self.jobs if self.jobs[pid] == number]:
                _kill(pid)
        else:
            with os.fdopen(descriptors.pop(), "rb") as pipe:
                warm.preload(**json.load(pipe))
            self.report([[number, 0, None]])
        for descriptor in descriptors:
            os.close(descriptor)
        return True

    def reap(self) -> None:
        ended = []
        with suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = child
                if pid in self.jobs:
                    with suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)
                    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
                    limit = "memory_mb" if peak > self.settings["memory"] else None
                    code = os.waitstatus_to_exitcode(status)
                    ended.append([self.jobs.pop(pid), code, self.broken_limit.pop(pid, limit)])
        if ended:
            self.kill_orphans()
            self.report(ended)

    def report(self, ended: list[list[Any]]) -> None:
        self.control.sendall(b"".join(json.dumps(end).encode() + b"\n" for end in ended))

    def kill_orphans(self) -> None:
        """A job adopts its own orphans, so any other child here has outlived its job."""
        while orphans := _children({os.getpid(), *self.jobs})[os.getpid()]:
            children = _children()
            for pid in (pid for orphan in orphans for pid in _process_tree(orphan, children)):
                _kill(pid)
            for pid in orphans:
                os.waitpid(pid, 0)

    def enforce_limits(self) -> None:
        children = _children()
        for root in self.jobs:
            family = _process_tree(root, children)
            if len(family) > self.settings["processes"]:
                self.broken_limit[root] = "processes"
            elif sum(map(_resident_bytes, family)) > self.settings["memory"]:
                self.broken_limit[root] = "memory_mb"
            else:
                continue
            for pid in family:
                _kill(pid)

    def shut_down(self) -> None:
        for pid in self.jobs:
            _kill(pid)
        self.jobs.clear()
        self.kill_orphans()


def _kill(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _children(skip: Container[int] = ()) -> dict[int, list[int]]:
    children: dict[int, list[int]] = defaultdict(list)
    for name in os.listdir("/proc") if sys.platform == "linux" else ():  # noqa: PTH208
        if name.isdigit() and int(name) not in skip:
            with suppress(OSError, IndexError):
                fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
                children[int(fields[1])].append(int(name))
    return children


def _process_tree(root: int, children: dict[int, list[int]]) -> list[int]:
    family = [root]
    for pid in family:
        family += children.pop(pid, [])
    return family


def _resident_bytes(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * PAGE
    return 0


def main() -> None:
    with socket.socket(fileno=int(sys.argv[1])) as inherited:
        control = inherited.dup()  # `select` cannot take a number as high as a busy run's
    settings = json.loads(sys.stdin.read())
    del sys.argv[1:]
    if settings["namespaces"]:
        kernel.set_up_namespaces(settings["writable"], settings["sockets"], not settings["network"])
    if sys.platform == "linux":
        kernel.adopt_orphans()
    if settings["home"]:
        sys.path.insert(0, settings["home"])
    # The gateway listens here, inside the sandbox's network, from outside it.
    with socket.create_server(("127.0.0.1", settings["port"])) as listener:
        proc = os.open("/proc" if sys.platform == "linux" else "/", os.O_RDONLY)
        socket.send_fds(control, [b"\n"], [listener.fileno(), proc])
        os.close(proc)
    facts = {"prefixes": [sys.prefix, sys.base_prefix], "path": sys.path}
    control.sendall(json.dumps(facts).encode() + b"\n")
    launcher = Launcher(control, settings)
    try:
        launcher.serve()
    finally:
        launcher.shut_down()
