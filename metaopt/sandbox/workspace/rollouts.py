"""One rollout in a workspace: set it up, run the agent, note what it did, and run the tests."""

from __future__ import annotations

import asyncio
import os
import posixpath
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from metaopt.concurrency import gather
from metaopt.config import AgentConfig
from metaopt.errors import InputError
from metaopt.gateway import Client
from metaopt.records import Assignment, Task, Verification, Work, Workspace
from metaopt.sandbox.backend import Finished, Job
from metaopt.sandbox.containers.backend import Containers
from metaopt.sandbox.containers.container import RequestFailed
from metaopt.sandbox.containers.engine import Image
from metaopt.sandbox.inside.archives import LARGEST_ARCHIVE
from metaopt.sandbox.sandbox import Sandbox
from metaopt.sandbox.workspace import task_files
from metaopt.sandbox.workspace.overlay import (
    from_workspace,
    overlay_files,
    overlay_patterns,
    runs_own_module,
)
from metaopt.sandbox.workspace.places import LOGS, Place, open_contained, open_local
from metaopt.sandbox.workspace.scripts import KEPT_CHARS, solve, variables, verify
from metaopt.text import clip

LOG_FOLDERS = [f"{LOGS}/{name}" for name in ("agent", "artifacts", "verifier")]


class Workspaces:
    def __init__(self, config: AgentConfig, sandbox: Sandbox, baseline: Collection[str]) -> None:
        """`baseline` lists the agent's files."""
        self._config, self._local = config, sandbox
        self._runs_own_module = runs_own_module(config.command or "", baseline)
        self._work = sandbox.backend.work
        self._overlay = overlay_patterns(config, baseline)
        self._contained = sandbox if isinstance(sandbox.backend, Containers) else None
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def prepare(self, tasks: Iterable[Task]) -> None:
        """Finds a missing variable or a bad image before anything is spent."""
        workspaces = [task.workspace for task in tasks if task.workspace]
        for workspace in workspaces:
            try:
                variables({**workspace.agent.env, **workspace.tests.env}, self._config.env)
            except InputError as error:
                raise InputError(f"{workspace.root}/task.toml: {error}") from None
        workspaces += [each.verifier for each in workspaces if each.verifier]
        await gather(*(self._image(each) for each in workspaces if each.has_image))

    async def run(self, job: Job, assignment: Assignment, caller: Client | None) -> Finished:
        """`job` is the agent's as it would run in its checkout."""
        done = await self._roll_out(job, assignment, caller)
        if not (done.work and (tests := done.work.tests) and tests.failure):
            return done
        # The agent's code may hang the tests. It did, if they end on the untouched workspace.
        untouched = Assignment(assignment.workspace, {"tests"}, "nobody")
        control = (
            (await self._roll_out(job, untouched, None)).work if assignment != untouched else None
        )
        is_sound = bool(control and control.tests and control.tests.rewards)
        return done._replace(
            work=done.work._replace(tests=tests._replace(is_agents_fault=is_sound))
        )

    async def _roll_out(self, job: Job, assignment: Assignment, caller: Client | None) -> Finished:
        workspace, needs, actor = assignment
        checkout = job.mounts[0].source if job.mounts else job.folder
        words = task_files.words_of_tests(workspace) if "tests" in needs else []
        job = self._agents_job(job, workspace, checkout)
        async with self._place(workspace, job) as place:
            if workspace.is_row:
                await place.call("link", str(checkout), str(job.folder))
            elif actor == "agent" and self._overlay:
                await place.call("lay_over", overlay_files(checkout, self._overlay))
            await place.call("watch", words, None if workspace.verifier else place.search_path)
            started, done = time.monotonic(), Finished("")
            if actor == "agent":
                told = job.stdin if workspace.is_row else place.located(job.stdin)
                job = replace(job, stdin=told)
                done = await place.run(job, workspace.agent.user, caller, is_agent=True)
            elif actor == "solution":
                done = await solve(place, workspace, job.timeout)
            work = Work("", time.monotonic() - started)
            try:
                diff, size = await place.call("changes")
                work = work._replace(diff=clip(diff, KEPT_CHARS))
                if workspace.storage_mb and size > workspace.storage_mb * 2**20:
                    raise RequestFailed(
                        f"it is over the task's storage_mb = {workspace.storage_mb}"
                    )
                if "workspace" in needs:
                    work = work._replace(archive=await self._pack(place, place.workdir))
                if "tests" in needs:
                    work = work._replace(tests=await self._test(place, workspace, words, job.stdin))
            except RequestFailed as error:
                if actor == "nobody":
                    raise
                done = done._replace(failure=f"what it left cannot be graded: {error}")
        return done._replace(work=work)

    async def _test(
        self, place: Place, workspace: Workspace, words: list[str], instruction: str
    ) -> Verification:
        if not workspace.verifier:
            return await verify(place, workspace, instruction)
        async with self._place(workspace.verifier, Job(Path(), "", 0)) as apart:
            await apart.call("watch", words, apart.search_path)
            for name in (f"{LOGS}/artifacts", *workspace.artifacts):
                path = posixpath.join(place.workdir, name)
                await self._extract(apart, path, await self._pack(place, path))
            await apart.call("changes")
            return await verify(apart, workspace, instruction)

    def _agents_job(self, job: Job, workspace: Workspace, checkout: Path) -> Job:
        config, phase, command = self._config, workspace.agent, job.command
        env = variables(phase.env, config.env) | dict(job.env) | {"METAOPT_AGENT": str(job.folder)}
        if workspace.is_row:
            env["METAOPT_FILES"] = "\n".join(workspace.files)
        elif command:
            command = from_workspace(command, lambda path: (checkout / path).is_file())
            if self._runs_own_module:
                env["PYTHONPATH"] = os.pathsep.join(map(str, job.path))
        # A limit that the user set holds too.
        stated = [job.timeout] if "timeout" in config.model_fields_set else []
        return replace(
            job,
            command=command,
            call="input" if workspace.is_row else "work",
            env=env,
            timeout=min([phase.timeout or job.timeout, *stated]),
            network=phase.network,
            memory_mb=workspace.memory_mb,
            disk_mb=workspace.storage_mb,
        )

    @asynccontextmanager
    async def _place(self, workspace: Workspace, job: Job) -> AsyncIterator[Place]:
        """A fresh workspace with the task's files, in which `job` can run."""
        if workspace.has_image:
            opening = open_contained(*await self._image(workspace), workspace, job)
        else:
            opening = open_local(self._local, workspace)
        async with opening as place:
            if not workspace.has_dockerfile and workspace.defined_in == "environment":
                located = place.located if place.is_moved else None
                await place.add(place.workdir, partial(task_files.copy_start, workspace, located))
            await place.call("clear", LOG_FOLDERS)
            yield place

    async def _image(self, workspace: Workspace) -> tuple[Sandbox, Image]:
        async with self._opening:
            if not self._contained:
                sandbox = Sandbox(self._local.policy, self._work / "tasks", backend=Containers)
                self._contained = await self._stack.enter_async_context(sandbox)
        backend, seconds = self._contained.backend, workspace.build_timeout
        assert isinstance(backend, Containers)
        if workspace.image:
            image = await backend.engine.named_image(workspace.image, seconds)
        else:
            image = await backend.engine.built_image(workspace.root / workspace.defined_in, seconds)
        return self._contained, image

    async def _pack(self, place: Place, path: str) -> bytes:
        with tempfile.TemporaryFile(dir=self._work) as archive:
            if not await place.call("pack", path, archive=archive):
                raise RequestFailed(f"{path} is over {LARGEST_ARCHIVE >> 20} MB")
            archive.seek(0)
            return archive.read()

    async def _extract(self, place: Place, path: str, content: bytes) -> None:
        with tempfile.TemporaryFile(dir=self._work) as archive:
            archive.write(content)
            archive.seek(0)
            await place.call("extract", path, archive=archive)
