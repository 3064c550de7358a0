"""What a forked child does: confine itself, then run a program or call a function."""

from __future__ import annotations

import json
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from . import entry, kernel, namespaces, template, wire
from .wire import Message

CONTROL = 3  # a template's socket to metaopt
LARGEST_FILE = 2**31
MOST_THREADS = 16384


class Inherited(NamedTuple):
    """What a child has from the process that it was forked from."""

    env: dict[str, str]  # the variables that this was given as a job itself
    is_template: bool


def run_in_child(
    start: Message, inherited: Inherited, serve: Callable[[Message], None]
) -> NoReturn:
    fds, status = start["fds"], 1
    try:
        os.dup2(fds["log"], 2)
        with os.fdopen(fds["order"], "rb") as pipe:
            order = json.loads(pipe.read())
        _confine(order, start)
        os.dup2(fds["stdin"], 0)
        os.dup2(fds["output"], 1)
        if "control" in fds:
            os.dup2(fds["control"], CONTROL, inheritable=False)
        os.closerange(CONTROL + ("control" in fds), max(*fds.values(), 255) + 1)
        _change_environment(inherited.env, order["env"])
        if inherited.is_template:
            template.reseed()
            entry.answer_and_exit(order)
        if "control" not in fds:
            _execute(order["argv"])
        serve(order)
        status = 0
    except BaseException as error:
        os.write(2, wire.NOT_STARTED + repr(error).encode())
    finally:
        os._exit(status)


def _confine(order: Message, start: Message) -> None:
    fds = start["fds"]
    os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if "mnt" in fds:
        kernel.set_capabilities(kernel.CAPABILITIES_FOR_SETNS, kernel.CAPABILITIES_FOR_SETNS)
        namespaces.enter(fds)
        _lower_limit(resource.RLIMIT_NPROC, MOST_THREADS)
    os.chdir(order["folder"])
    if "control" not in fds:  # A template's jobs set their own.
        _limit(start)
    if "mnt" in fds or "ruleset" in fds:
        # A template keeps, switched off, what its children need to enter their own namespaces.
        is_kept = "mnt" in fds and "control" in fds
        kernel.set_capabilities(0, is_kept * kernel.CAPABILITIES_FOR_SETNS)
    if "ruleset" in fds:
        kernel.enforce_landlock(fds["ruleset"])
    if seccomp := order.get("seccomp"):
        program = bytes.fromhex(seccomp["program"])
        listener = kernel.enforce_seccomp(seccomp["syscall"], program, "broker" in fds)
        if "broker" in fds:
            with socket.socket(fileno=fds["broker"]) as broker:
                wire.send(broker, {}, {"listener": listener})
            os.close(listener)


def _limit(start: Message) -> None:
    if sys.platform == "linux":
        kernel.adopt_orphans()  # so that all its descendants stay under it while it lives
    with suppress(OSError):
        os.nice(1)  # a busy job must not starve the process that would stop it
    _lower_limit(resource.RLIMIT_CORE, 0)
    # Backstops between two checks of real use. Stacks count as data, hence the slack.
    _lower_limit(resource.RLIMIT_FSIZE, max(LARGEST_FILE, 2 * start["disk"]))
    _lower_limit(resource.RLIMIT_DATA, 2 * start["memory"] + 2**32)


def _lower_limit(kind: int, value: int) -> None:
    with suppress(ValueError, OSError):  # already lower
        resource.setrlimit(kind, (value, value))


def _change_environment(old: dict[str, str], new: dict[str, str]) -> None:
    """A variable that is the same in both is left as a template's packages left it."""
    for name in old.keys() - new.keys():
        os.environ.pop(name, None)
    os.environ.update(new.items() - old.items())


def _execute(argv: list[str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(argv[0], argv)
