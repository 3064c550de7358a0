"""The back end that gives each job a container, or runs it in one that is already open."""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from metaopt.digests import digest
from metaopt.errors import InputError
from metaopt.sandbox.access import Policy, absolute_files, command_words, find_python
from metaopt.sandbox.backend import Backend, Exit, Job, Launch, Mount
from metaopt.sandbox.containers.container import CODE, Container, open_container
from metaopt.sandbox.containers.engine import Engine, Image
from metaopt.sandbox.containers.programs import BIN, HOST, Programs
from metaopt.sandbox.inside.supervisor import OWN, PORT, TEMP, TOOLS
from metaopt.sandbox.janitor import if_killed
from metaopt.sandbox.remote import LAUNCHER, fresh_command

ENGINES_OWN = ("/sys/", "/etc/host", "/etc/resolv.conf")
MOST_THREADS = 16384  # a backstop between two counts of a job's processes
# A task's image is used as its author meant it, but a job of its own needs no rights at all.
NO_RIGHTS = (
    *("--read-only", "--security-opt=no-new-privileges", "--cap-drop=ALL"),
    *(
        f"--cap-add={right}"
        for right in ("SETUID", "SETGID", "CHOWN", "FOWNER", "KILL", "DAC_OVERRIDE")
    ),
)
# The engine's client may have been killed between making a container and starting it.
REMOVE_LABELLED = 'label=$1; shift; sleep 2; "$@" ps -aq --filter "$label" | xargs -r "$@" rm -f'


@dataclass(frozen=True)
class TaskJob(Job):
    """A job in a task's own container, with the image's environment."""

    container: Container | None = None
    user: str | None = None
    is_agent: bool = False  # Only the agent gets the host's programs.


class Containers(Backend):
    can_mount = can_overlay = True

    def __init__(self, policy: Policy, work: Path) -> None:
        super().__init__(policy, work)
        self.engine = Engine(policy.limits.backend)
        self.name = self.engine.name
        self._own = work / f"{policy.table}-containers"
        self._label = f"metaopt={digest(str(self._own))}"
        self._readable: dict[tuple[Path, ...], list[Path]] = {}
        self._stack = AsyncExitStack()

    async def open(self) -> None:
        self._stack.push_async_callback(self.engine.close)
        self._stack.enter_context(
            if_killed(REMOVE_LABELLED, f"label={self._label}", *self.engine.words)
        )
        self._lend_programs()
        self.python_path = self._programs.python_path
        stated = self.policy.limits.image
        self.image = await (
            self.engine.named_image(stated) if stated else self.engine.empty_image()
        )
        # An image that the user states holds the agent's packages, unless they name an interpreter.
        self._prefers_image = bool(stated) and self.policy.python == find_python(None, None)

    async def close(self) -> None:
        await self._stack.aclose()

    @property
    def port(self) -> int:
        return PORT

    def temp_folder(self, scratch: Path) -> Path:
        return Path(TEMP)

    @asynccontextmanager
    async def container(
        self, image: Image, job: Job, options: Sequence[str] = (), user: str | None = None
    ) -> AsyncIterator[Container]:
        """A container that shows the job's paths, with its network and memory."""
        if not (self._programs.folder / "bin/python").is_symlink():  # A cleaner took them.
            self._lend_programs()
        self._programs.lend(job.command or "")
        network = self.policy.grants.network if job.network is None else job.network
        memory = job.memory_mb or self.policy.limits.memory_mb
        options = [*options, f"--memory={memory}m", f"--memory-swap={memory}m"]
        options += [f"--pids-limit={MOST_THREADS}", f"--label={self._label}"]
        options += [] if network else ["--network=none"]
        options += ["--http-proxy=false"] if self.name == "podman" else []
        mounts, copies = {mount.target: mount for mount in self._mounts(image, job)}, []
        for number, mount in enumerate(m for m in job.mounts if m.access == "private"):
            copies.append((original := Path(OWN, "originals", str(number)), mount.target))
            mounts[mount.target] = Mount(mount.source, original)
        options += [f"--tmpfs={folder}:rw,exec,mode=1777" for folder in _memory_folders(job)]
        async with open_container(
            self.engine, image, list(mounts.values()), options, self._own
        ) as container:
            for original, target in copies:
                await container.call("copy", original, target, user)
            yield container

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[asyncio.Future[Exit]]:
        job = launch.job
        async with AsyncExitStack() as stack:
            if not (container := job.container if isinstance(job, TaskJob) else None):
                if not any(job.folder.is_relative_to(mount.target) for mount in job.mounts):
                    job = replace(job, read=[*job.read, job.folder])
                container = await stack.enter_async_context(
                    self.container(self.image, job, NO_RIGHTS)
                )
            if any(launch.scratch.glob("*")):
                await container.copy_in(launch.scratch, TEMP)
            await launch.serve(container.listener.dup())
            order = {
                "words": self._words(job, container.image),
                "env": self._environment(job, container.image, launch.env),
                "folder": job.folder,
                "user": job.user if isinstance(job, TaskJob) else None,
                "processes": launch.limits.processes,
                "memory_folders": _memory_folders(job),
                "disk": launch.limits.disk_mb * 2**20,
            }
            await container.ask("run", order, files=[launch.stdin, launch.output, launch.log])
            ended = asyncio.ensure_future(_exit(container))
            try:
                yield ended
            finally:
                if not ended.done():
                    container.stop_job()
                await ended

    def _words(self, job: Job, image: Image) -> list[str]:
        is_lent = job.is_agent if isinstance(job, TaskJob) else True
        is_lent &= not (self._prefers_image and image == self.image)
        if job.command:
            return ["/bin/sh", "-c", self._programs.lend(job.command) if is_lent else job.command]
        python = Path(self._programs.python if is_lent else "python3")
        return [word.replace(str(LAUNCHER.parent), CODE) for word in fresh_command(python, job)]

    def _environment(self, job: Job, image: Image, given: Mapping[str, str]) -> dict[str, str]:
        own, path = self.policy.environment(), image.env["PATH"]
        if isinstance(job, TaskJob):
            granted = {name: own[name] for name in self.policy.grants.env if name in own}
            added = {name: value for name, value in given.items() if value != TEMP}
            env = image.env | granted | added
            return env | {"PATH": f"{env['PATH']}:{BIN}"} if job.is_agent else env
        if not self.policy.limits.image:
            path = f"{BIN}:{own['PATH']}"
        return own | image.env | {"PATH": f"{path}:{BIN}"} | dict(given)

    def _mounts(self, image: Image, job: Job) -> Iterator[Mount]:
        policy, needs = self.policy, tuple(self._programs.needs)
        if needs not in self._readable:  # With thousands of hidden files, this takes a while.
            found = policy.readable(needs)
            self._readable[needs] = [p for p in found if not str(p).startswith(ENGINES_OWN)]
        readable = self._readable[needs]
        named = map(Path, absolute_files(command_words(policy.command or "")))
        files = [path for path in named if not os.access(path, os.X_OK)]
        granted = [path.resolve() for path in (*policy.grants.read, *policy.packages, *files)]
        is_empty = image == self.image and not policy.limits.image
        for path in readable:
            if not path.is_relative_to("/etc"):
                yield Mount(path, Path(f"{HOST}{path}"))
            if is_empty or any(map(path.is_relative_to, granted)):
                yield Mount(path, path)
        yield Mount(self._programs.folder, Path(TOOLS))
        yield Mount(LAUNCHER, Path(CODE, LAUNCHER.name))
        yield from (Mount(path, path) for path in job.read)
        yield from (Mount(path, path, "write") for path in (*policy.writable(), *job.write))
        yield from job.mounts

    def _lend_programs(self) -> None:
        shutil.rmtree(self._own / "tools", ignore_errors=True)
        try:
            self._programs = Programs(self.policy, self._own / "tools")
        except OSError as error:
            raise InputError(f"{self.policy.table}: {error}") from None


def _memory_folders(job: Job) -> list[str]:
    """Where a job may write in a read-only container. A task's container is writable."""
    private = [str(mount.target) for mount in job.mounts if mount.access == "private"]
    return [] if isinstance(job, TaskJob) else [TEMP, "/tmp", *private]


async def _exit(container: Container) -> Exit:
    return Exit(*await container.answer())
