"""A container's first process. It runs jobs for metaopt, and ends when metaopt hangs up.

No job can signal or trace it, and its code is on read-only mounts, so it can be trusted after a
job that ran as root.
"""

from __future__ import annotations

import ctypes
import json
import os
import pwd
import re
import resource
import select
import shutil
import signal
import socket
import sys
import time
import warnings  # noqa: F401  (os.execvpe imports it, which another user may not be able to do)
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from .files import Files

OWN = "/.metaopt"
CONTROL, TOOLS, TEMP = f"{OWN}/control", f"{OWN}/tools", f"{OWN}/tmp"
PORT = 61877  # above the ports that the kernel hands out, and no known service's
SET_DUMPABLE = 4
CHECK_EVERY = 0.2  # seconds
MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
NOT_FOUND = 127  # a shell's status for a program that it cannot run


class Supervisor:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._files = Files("/", "/")

    def serve(self) -> None:
        """A request is one byte, which carries the descriptors, and then a line of JSON."""
        while True:
            mark, descriptors, _, _ = socket.recv_fds(self._control, 1, 4)
            if not mark:
                return
            if mark != b"r":  # an order to stop a job that has ended
                continue
            name, arguments = json.loads(self._line())
            try:
                reply = {"result": self._handle(name, arguments, descriptors)}
            except (OSError, LookupError, RecursionError) as error:
                reply = {"error": f"{type(error).__name__}: {error}"}
            for descriptor in descriptors:
                os.close(descriptor)
            self._control.sendall(json.dumps(reply).encode() + b"\n")

    def _line(self) -> bytes:
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (waiting := self._control.recv(2**16, socket.MSG_PEEK)):
                sys.exit()
            line += self._control.recv(waiting.find(b"\n") + 1 or len(waiting))
        return bytes(line)

    def _handle(self, name: str, arguments: list[Any], descriptors: list[int]) -> object:
        if name == "run":
            return self._run(arguments[0], descriptors)
        if name in ("enter", "copy", "start_service"):
            return getattr(self, name)(*arguments)
        archives = [open(number, "r+b", 0, closefd=False) for number in descriptors]  # noqa: SIM115
        return getattr(self._files, name)(*archives, *arguments)

    def enter(self, workdir: str, user: str | None, others: list[str]) -> None:
        for other in others:  # An unknown user must not pass for the agent's doing.
            _account(other)
        uid, gid, _, _ = _account(user)
        if not Path(workdir).exists():
            Path(workdir).mkdir(parents=True)
            os.chown(workdir, uid, gid)
        self._files = Files("/", os.path.realpath(workdir), owner=(uid, gid))

    def copy(self, source: str, target: str, user: str | None) -> None:
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        uid, gid, _, _ = _account(user)
        for folder, _, names in os.walk(target) if uid else ():
            for name in ("", *names):
                os.lchown(Path(folder, name), uid, gid)

    def start_service(self, job: dict[str, Any]) -> None:
        """The image's ENTRYPOINT, which lives until the next job has ended."""
        if os.fork() == 0:
            _become(job, [os.open(os.devnull, os.O_RDWR)] * 3)

    def _run(self, job: dict[str, Any], pipes: list[int]) -> tuple[int, str | None]:
        kills, before = _memory_kills(), _used(job["memory_folders"])

        def broken_limit() -> str | None:
            if sum(entry.name.isdigit() for entry in os.scandir("/proc")) - 1 > job["processes"]:
                return "processes"
            return "disk_mb" if _used(job["memory_folders"]) - before > job["disk"] else None

        if (pid := os.fork()) == 0:
            _become(job, pipes)
        status, limit = self._wait(pid, broken_limit)
        _kill_all()
        limit = limit or broken_limit()
        return status, limit or ("memory_mb" if status and _memory_kills() > kills else None)

    def _wait(self, pid: int, broken_limit: Callable[[], str | None]) -> tuple[int, str | None]:
        check_at = time.monotonic() + CHECK_EVERY
        while True:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == pid:
                    return os.waitstatus_to_exitcode(ended[1]), None
            if select.select([self._control], [], [], 0)[0]:
                return -signal.SIGKILL, None
            if time.monotonic() > check_at:
                check_at = time.monotonic() + CHECK_EVERY
                if limit := broken_limit():
                    return -signal.SIGKILL, limit
            signal.sigtimedwait([signal.SIGCHLD], CHECK_EVERY / 4)


def _kill_all() -> None:
    with suppress(ChildProcessError):
        while True:
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
            os.wait()


def _used(mounts: list[str]) -> int:
    return sum((fs.f_blocks - fs.f_bfree) * fs.f_frsize for fs in map(os.statvfs, mounts))


def _memory_kills() -> int:
    for path in MEMORY_EVENTS:
        with suppress(OSError):
            return sum(map(int, re.findall(r"oom_kill (\d+)", Path(path).read_text())))
    return 0


def _account(user: str | None) -> tuple[int, int, list[int], str]:
    """The user's id, group, further groups and home. None is whoever runs metaopt."""
    if user is None:
        owner = Path(CONTROL).stat()
        return owner.st_uid, owner.st_gid, [], TEMP
    name, _, group = user.partition(":")
    try:
        known = pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
    except KeyError:
        if not (name.isdigit() or name == "root"):
            raise LookupError(f"the image has no user {name!r}") from None
        return int(name) if name.isdigit() else 0, int(group) if group.isdigit() else 0, [], TEMP
    gid = int(group) if group.isdigit() else known.pw_gid
    return known.pw_uid, gid, os.getgrouplist(known.pw_name, gid), known.pw_dir


def _become(job: dict[str, Any], pipes: list[int]) -> NoReturn:
    try:
        for number, pipe in enumerate(pipes):
            os.dup2(pipe, number)
            with suppress(OSError):
                os.fchmod(number, 0o666)  # so that any user can open /dev/stdout
        os.closerange(len(pipes), max(pipes) + 64)
        os.setsid()
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # Short of memory, the kernel must pick a job, not this process.
            Path("/proc/self/oom_score_adj").write_text("1000")
        uid, gid, groups, home = _account(job["user"])
        if uid or gid:
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
        os.chdir(job["folder"])
        os.execvpe(job["words"][0], job["words"], {"HOME": home, **job["env"]})
    except BaseException as error:
        os.write(2, f"{job['words'][0]}: {error}\n".encode(errors="replace"))
    finally:
        os._exit(NOT_FOUND)


def main() -> None:
    assert os.getpid() == 1, "It signals every process that it can see."
    ctypes.CDLL(None).prctl(SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # which the first process does not receive
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    Path(TEMP).mkdir(exist_ok=True)
    Path(TEMP).chmod(0o1777)
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(f"{CONTROL}/socket")
        # The gateway listens here, inside the container's network, from outside it.
        with socket.create_server(("127.0.0.1", PORT)) as listener:
            socket.send_fds(control, [b"\n"], [listener.fileno()])
        Supervisor(control).serve()
