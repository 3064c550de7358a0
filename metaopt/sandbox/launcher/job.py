"""What a forked child does: confine itself, then run a command or call a function."""

from __future__ import annotations

import json
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

from . import entry, kernel

ANSWER = 3  # a function's result leaves by its own descriptor, so its prints cannot spoil it
NOT_STARTED = b"\0launcher: "  # opens the log when the fault is not the job's
LARGEST_FILE = 2**31


def run_in_child(descriptors: list[int], settings: dict[str, Any]) -> NoReturn:
    spec, stdin, output, log, *ruleset = descriptors
    status = 1
    try:
        os.dup2(log, 2)
        try:
            with os.fdopen(spec, "rb") as pipe:
                job = json.load(pipe)
            _confine(job, settings, ruleset)
        except BaseException as error:
            os.write(2, NOT_STARTED + repr(error).encode())
            raise
        os.dup2(stdin, 0)
        os.dup2(output if job["command"] else log, 1)
        os.dup2(output, ANSWER, inheritable=False)
        os.closerange(ANSWER + 1, max(max(descriptors) + 1, 256))
        os.environ.update(job["env"])
        if job["command"]:
            _execute(job["command"])
        text = entry.answer(job, sys.stdin.buffer.read().decode())
        with os.fdopen(ANSWER, "wb") as answer:
            answer.write(text.encode(errors="replace"))
        status = 0
    except SystemExit as stop:
        print(f"The function called sys.exit({stop.code!r}) instead of returning.", file=sys.stderr)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_next and _is_ours(frames.tb_frame):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
    finally:
        with suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__package__") == __package__


def _confine(job: dict[str, Any], settings: dict[str, Any], ruleset: list[int]) -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if sys.platform == "linux":
        kernel.adopt_orphans()  # so that all its descendants stay under it while it lives
        with suppress(OSError):
            os.nice(1)  # a busy job must not starve the process that would stop it
    if settings["namespaces"]:
        kernel.own_shared_memory(job["env"]["TMPDIR"])
    os.chdir(job["folder"])
    _lower_limit(resource.RLIMIT_CORE, 0)
    _lower_limit(resource.RLIMIT_FSIZE, LARGEST_FILE)
    # A backstop between two checks of real use. Stacks count here, hence the slack.
    _lower_limit(resource.RLIMIT_DATA, 2 * settings["memory"] + 2**32)
    if settings["namespaces"]:
        _lower_limit(resource.RLIMIT_NPROC, 16384)
    if ruleset:
        kernel.restrict(ruleset[0])


def _lower_limit(kind: int, value: int) -> None:
    with suppress(ValueError, OSError):  # already lower
        resource.setrlimit(kind, (value, value))


def _execute(command: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv("/bin/sh", ["sh", "-c", command])
