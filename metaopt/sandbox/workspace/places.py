"""Where one rollout's workspace lives: in a folder of this machine, or in a container."""

from __future__ import annotations

import errno
import os
import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from metaopt.concurrency import finish_in_thread
from metaopt.errors import InputError
from metaopt.gateway import Client
from metaopt.records import Workspace
from metaopt.sandbox.backend import Finished, Job, Mount
from metaopt.sandbox.containers.backend import Containers, TaskJob
from metaopt.sandbox.containers.container import Container, RequestFailed
from metaopt.sandbox.containers.engine import Image
from metaopt.sandbox.inside.files import Files
from metaopt.sandbox.inside.paths import walk
from metaopt.sandbox.janitor import remove_folder
from metaopt.sandbox.sandbox import Sandbox

WORKDIR, LOGS, TESTS, SOLUTION, TMP = "/app", "/logs", "/tests", "/solution", "/tmp"
COUNT_EVERY = 1.0  # seconds
WORTH_COUNTING = 2**26  # bytes that the whole disk has gained during a job


class Place(ABC):
    sandbox: Sandbox
    workdir: str
    search_path: str | None = None  # the image's
    is_moved = False  # from the task's fixed paths, since the sandbox cannot mount

    @abstractmethod
    async def call(self, name: str, *arguments: object, archive: IO[bytes] | None = None) -> Any:
        """Calls a method of the workspace's `Files`."""

    @abstractmethod
    async def add(self, target: str, write: Callable[[Path], object]) -> None:
        """Puts at `target` what `write` leaves in a folder."""

    @abstractmethod
    async def run(
        self, job: Job, user: str | None, caller: Client | None = None, is_agent: bool = False
    ) -> Finished:
        """Runs a job in the workspace."""

    def located(self, text: str) -> str:
        """The text, with the task's fixed paths as a job must spell them."""
        return text


class Local(Place):
    def __init__(self, sandbox: Sandbox, root: Path, workdir: str, source: Path | None) -> None:
        self.workdir, self.sandbox, self._root = workdir, sandbox, root
        self.is_moved = not sandbox.backend.can_mount
        exact_source = str(source) if source and not self.is_moved else None
        self._files = Files(str(root), workdir, exact_source)
        self._shown = [workdir, LOGS]
        fixed = "|".join(map(re.escape, (workdir, LOGS, TESTS, SOLUTION, TMP)))
        self._fixed = re.compile(rf"(?<![\w./)}}~*])(?=(?:{fixed})(?![\w-]|\.\w))")

    async def call(self, name: str, *arguments: object, archive: IO[bytes] | None = None) -> Any:
        given = [archive, *arguments] if archive else arguments
        try:
            return await finish_in_thread(getattr(self._files, name), *given)
        except (OSError, RecursionError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.ENOENT):
                raise  # The disk is full, or a cleaner has been at it.
            raise RequestFailed(str(error).replace(str(self._root), "")) from None

    async def add(self, target: str, write: Callable[[Path], object]) -> None:
        (folder := self._root / target.lstrip("/")).mkdir(parents=True, exist_ok=True)
        self._shown.append(target)
        await finish_in_thread(write, folder)

    async def run(
        self, job: Job, user: str | None, caller: Client | None = None, is_agent: bool = False
    ) -> Finished:
        folders = {Path(path): self._root / path.lstrip("/") for path in self._shown}
        own, growth = job.growth, self._meter()
        job = replace(job, growth=lambda: own() + growth())
        if not self.is_moved:
            mounts = [Mount(source, target, "write") for target, source in folders.items()]
            job = replace(job, folder=Path(self.workdir), mounts=[*job.mounts, *mounts])
        else:
            if not Path(self.workdir).is_relative_to(TMP):
                await self.call("clear", [TMP])  # As where it is mounted, each job has its own.
            write = [*job.write, *folders.values(), Path(self.located(TMP))]
            read = [*job.read, self._root]  # pytest lists the folder that holds /app and /tests.
            job = replace(job, folder=folders[Path(self.workdir)], read=read, write=write)
        done = await self.sandbox.run(job, caller)
        output, log = (text.replace(str(self._root), "") for text in (done.output, done.log))
        return done._replace(output=output, log=log)

    def located(self, text: str) -> str:
        return self._fixed.sub(lambda _: str(self._root), text) if self.is_moved else text

    def _meter(self) -> Callable[[], int]:
        """Gives the bytes that the workspace has gained. To count is slow, so it seldom does."""
        free, counted_at, gained = shutil.disk_usage(self._root).free, 0.0, 0

        def growth() -> int:
            nonlocal counted_at, gained
            is_due = time.monotonic() > counted_at + COUNT_EVERY
            if is_due and free - shutil.disk_usage(self._root).free > WORTH_COUNTING:
                gained = sum(stamp.size for _, stamp in walk(self._root)) - self._files.size
                counted_at = time.monotonic()
            return max(gained, 0)

        return growth


class Contained(Place):
    def __init__(self, sandbox: Sandbox, container: Container, workdir: str, network: bool) -> None:
        self.workdir, self.sandbox, self._container = workdir, sandbox, container
        self._network = network
        self.search_path = container.image.env["PATH"]

    async def call(self, name: str, *arguments: object, archive: IO[bytes] | None = None) -> Any:
        files = [archive.fileno()] if archive else []
        return await self._container.call(name, *arguments, files=files)

    async def add(self, target: str, write: Callable[[Path], object]) -> None:
        async with self.sandbox.scratch_folder() as folder:
            await finish_in_thread(write, Path(folder))
            await self._container.copy_in(Path(folder), target)

    async def run(
        self, job: Job, user: str | None, caller: Client | None = None, is_agent: bool = False
    ) -> Finished:
        user = user or self._container.image.user
        fields: dict[str, Any] = vars(job) | {
            "folder": Path(self.workdir),
            "takes_grants": False,
            "network": self._network,
        }
        inside = TaskJob(**fields, container=self._container, user=user, is_agent=is_agent)
        return await self.sandbox.run(inside, caller)


@asynccontextmanager
async def open_local(sandbox: Sandbox, workspace: Workspace) -> AsyncIterator[Place]:
    with sandbox.scratch_folder() as root:
        source = None if workspace.is_row else workspace.root / "environment"
        try:
            yield Local(sandbox, Path(root), workspace.workdir or WORKDIR, source)
        finally:
            await finish_in_thread(remove_folder, Path(root))


@asynccontextmanager
async def open_contained(
    sandbox: Sandbox, image: Image, workspace: Workspace, job: Job
) -> AsyncIterator[Place]:
    assert isinstance(sandbox.backend, Containers)
    user = workspace.agent.user or image.user
    workdir = workspace.workdir or image.workdir or ("/" if workspace.has_image else WORKDIR)
    options = [f"--cpus={min(workspace.cpus, os.cpu_count() or 1)}"] if workspace.cpus else []
    # As in Harbor, a container has a network unless its task says otherwise.
    limits: dict[str, Any] = {
        "network": workspace.agent.network is not False,
        "memory_mb": workspace.memory_mb,
    }
    job = TaskJob(**vars(job) | limits)
    async with sandbox.backend.container(image, job, options, user) as container:
        try:
            await container.call("enter", workdir, user, [workspace.tests.user or image.user])
        except RequestFailed as error:
            raise InputError(f"{workspace.root}: {error}") from None
        if image.entrypoint:  # As in Harbor, it is given a command that idles.
            words = [*image.entrypoint, "sh", "-c", "sleep infinity"]
            service = {"words": words, "env": image.env, "folder": workdir, "user": image.user}
            await container.call("start_service", service)
        yield Contained(sandbox, container, workdir, bool(job.network))
