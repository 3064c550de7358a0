"""What a job is, and what a back end must do to run one."""

from __future__ import annotations

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from metaopt.config import SandboxConfig
from metaopt.errors import MetaoptError
from metaopt.records import Work
from metaopt.sandbox.access import Policy


class Mount(NamedTuple):
    """A host folder or file, shown to one job at a fixed path."""

    source: Path
    target: Path
    access: Literal["read", "write", "private"] = "read"  # private: its changes are thrown away


@dataclass(frozen=True)
class Job:
    folder: Path  # where it starts: in a mount's target, or else a host folder that it may read
    stdin: str
    timeout: float  # seconds, not counting waits for the gateway
    command: str | None = None
    entry: str | None = None
    # What is asked of `entry`. `work` needs no answer. The last two are `Preloader`'s.
    call: Literal["input", "work", "arguments", "trace", "serve"] = "input"
    path: Sequence[Path] = ()  # where Python looks first
    env: Mapping[str, str] = field(default_factory=dict)
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    mounts: Sequence[Mount] = ()  # only where the back end `can_mount`
    network: bool | None = None  # in place of the policy's grant
    memory_mb: int | None = None  # in place of the policy's limit
    disk_mb: int | None = None  # likewise
    takes_grants: bool = True  # false where it sees a task's image, and not this machine
    is_forked: bool = False  # from the template, which `Preloader` has found to serve it
    growth: Callable[[], int] = int  # bytes that it has added to `write`, toward sandbox.disk_mb


class Finished(NamedTuple):
    output: str
    log: str = ""
    failure: str | None = None  # by the job's own fault
    work: Work | None = None  # if it had a workspace


class Exit(NamedTuple):
    status: int  # negative for a signal
    limit: str | None = None  # the key of [sandbox] that the job passed


@dataclass(frozen=True)
class Launch:
    """A job with all that the sandbox has prepared for it."""

    job: Job
    network: bool
    limits: SandboxConfig
    # A host folder for this job alone, whose files it sees at `Backend.temp_folder`.
    # Where that is another folder and there are no such files, it does not exist.
    scratch: Path
    env: Mapping[str, str]  # on top of the policy's
    # Pipes. The back end hands them on and does not close them.
    stdin: int
    output: int  # a command's stdout, or an entry's result
    log: int
    # Has the gateway answer on a listening socket, TCP or Unix, and closes it after the job.
    serve: Callable[[socket.socket], Awaitable[None]]


class Unavailable(MetaoptError):
    """This machine cannot run the back end, so the next one is tried."""


class LauncherLost(MetaoptError):
    """The back end failed, which says nothing about the jobs that it was running."""


class Backend(ABC):
    """Starts confined processes. Tokens, pipes, timeouts and the probe are `Sandbox`'s work."""

    name: str
    isolation = "full"  # the level of [sandbox] isolation that it gives
    can_mount = False  # whether it obeys `Job.mounts`
    can_overlay = False  # whether a mount may be private
    has_own_loopback = True  # whether two jobs can listen on one port
    can_fork = False  # whether an entry's packages may be imported once, in a template
    listener: socket.socket | None = None  # for the gateway, if all jobs share one
    python_path: Sequence[Path] = ()  # the `sys.path` of the policy's interpreter

    def __init__(self, policy: Policy, work: Path) -> None:
        self.policy = policy
        self.work = work

    @abstractmethod
    async def open(self) -> None:
        """Raises Unavailable, or InputError if no other back end would do better."""

    @abstractmethod
    async def close(self) -> None:
        """Leaves nothing running. It is also called after an `open` that failed."""

    @abstractmethod
    def start(self, launch: Launch) -> AbstractAsyncContextManager[asyncio.Future[Exit]]:
        """Starts the job, and gives its exit, which is cancelled if the back end is lost.

        Leaving the block stops the job, and returns once all of its processes have ended.
        """

    @property
    @abstractmethod
    def port(self) -> int:
        """The port of 127.0.0.1 at which a job finds `listener`, or that of `Launch.serve`."""

    def readable(self) -> list[Path]:
        """The host's paths that every job may read."""
        return self.policy.readable(self.python_path)

    def has_a_server(self) -> bool:
        """Whether a job listens on a port now. Asked only if jobs have no loopback of their own."""
        return False

    def temp_folder(self, scratch: Path) -> Path:
        """Where a job sees its scratch folder, which is its $TMPDIR and $HOME."""
        return scratch
