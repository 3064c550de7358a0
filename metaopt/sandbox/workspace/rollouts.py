"""One rollout in a workspace: set it up, run the agent, note what it did, and run the tests."""

from __future__ import annotations

import asyncio
import os
import re
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from metaopt.concurrency import gather
from metaopt.config import AgentConfig
from metaopt.errors import InputError
from metaopt.gateway import Client
from metaopt.records import Assignment, Phase, Task, Verification, Work, Workspace
from metaopt.sandbox.backend import Finished, Job
from metaopt.sandbox.containers.backend import Containers
from metaopt.sandbox.containers.engine import Image
from metaopt.sandbox.sandbox import Sandbox
from metaopt.sandbox.workspace import task_files
from metaopt.sandbox.workspace.overlay import from_workspace, overlay_files, overlay_patterns
from metaopt.sandbox.workspace.places import (
    LOGS,
    SOLUTION,
    TESTS,
    Place,
    open_contained,
    open_local,
)
from metaopt.text import clip

KEPT_CHARS = 30_000  # of a diff, and of the tests' output
VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
ORDINARY_END = "it exited with status"  # As in Harbor, the status of test.sh means nothing.


class Workspaces:
    def __init__(self, config: AgentConfig, sandbox: Sandbox, baseline: Collection[str]) -> None:
        """`baseline` lists the agent's files."""
        self._config, self._local, self._baseline = config, sandbox, baseline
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
        await gather(*(self._ready(each) for each in workspaces if each.has_image))

    async def run(self, job: Job, assignment: Assignment, caller: Client | None) -> Finished:
        """`job` is the agent's as it would run in its checkout."""
        checkout = job.mounts[0].source if job.mounts else job.folder
        workspace = assignment.workspace
        tests = task_files.words_of_tests(workspace) if "tests" in assignment.needs else []
        given, job = job, self._agents_job(job, workspace)
        async with await self._place(workspace, job) as place:
            if not workspace.has_dockerfile:
                await place.add(place.workdir, partial(task_files.copy_start, workspace))
            await place.call("clear", [f"{LOGS}/{n}" for n in ("agent", "artifacts", "verifier")])
            if workspace.files:
                await place.call("link", str(checkout), job.env["METAOPT_AGENT"])
            elif assignment.actor == "agent" and self._overlay:
                await place.call("lay_over", overlay_files(checkout, self._overlay))
            await place.call("watch", tests, place.search_path)
            started = time.monotonic()
            done = await self._act(place, job, assignment, caller)
            seconds = time.monotonic() - started
            changes = await place.call("changes")
            if workspace.storage_mb and changes["bytes"] > workspace.storage_mb * 2**20:
                failure = f"it passed its task's limit of storage_mb = {workspace.storage_mb}"
                return done._replace(failure=failure, work=Work("", seconds))
            work = Work(clip(changes["diff"], KEPT_CHARS), seconds)
            if "workspace" in assignment.needs:
                work = work._replace(archive=await self._archive(place))
            if "tests" in assignment.needs:
                intended = task_files.intended_words(workspace, job.stdin)
                restored = await place.call("restore_runners", tests, intended)
                tested = await self._test(place, workspace)
                work = work._replace(tests=tested._replace(restored=restored))
        if work.tests and work.tests.failure and assignment.actor != "nobody":
            # The agent's code may hang the tests. It did, if they end on the untouched workspace.
            control = await self.run(given, Assignment(workspace, {"tests"}, "nobody"), None)
            is_sound = control.work and control.work.tests and control.work.tests.rewards
            work = work._replace(tests=work.tests._replace(is_agents_fault=bool(is_sound)))
        return done._replace(work=work)

    async def _act(
        self, place: Place, job: Job, assignment: Assignment, caller: Client | None
    ) -> Finished:
        workspace = assignment.workspace
        if assignment.actor == "agent":
            job = replace(job, stdin=job.stdin if workspace.files else place.located(job.stdin))
            return await place.run(job, workspace.agent.user, caller, is_agent=True)
        if assignment.actor == "nobody":
            return Finished("")
        phase = workspace.solution._replace(timeout=job.timeout)
        done = await self._script(place, workspace, phase, f"{SOLUTION}/solve.sh")
        await place.call("clear", [SOLUTION])
        return done

    async def _test(self, place: Place, workspace: Workspace) -> Verification:
        await place.call("clear", [TESTS, f"{LOGS}/verifier"])
        done = await self._script(place, workspace, workspace.tests, f"{TESTS}/test.sh")
        output = clip(done.output + done.log, KEPT_CHARS)
        if done.failure and not done.failure.startswith(ORDINARY_END):
            return Verification(output, {}, done.failure)
        found = await place.call("rewards")
        return Verification(
            output, {n: found[n] for n in task_files.reward_files(workspace) if n in found}
        )

    async def _script(
        self, place: Place, workspace: Workspace, phase: Phase, path: str
    ) -> Finished:
        file = workspace.root / path.lstrip("/")
        copy = partial(task_files.copy_scripts, file.parent, place.located)
        await place.add(f"/{file.parent.name}", copy)
        job = Job(
            Path(place.workdir),
            "",
            phase.timeout or self._config.timeout,
            task_files.script_command(file, place.located(path)),
            env=variables(phase.env, self._config.env),
            network=phase.network,
            memory_mb=workspace.memory_mb,
        )
        return await place.run(job, phase.user)

    async def _archive(self, place: Place) -> bytes | None:
        with tempfile.TemporaryFile(dir=self._work) as archive:
            is_whole = await place.call("pack", archive=archive)
            archive.seek(0)
            return archive.read() if is_whole else None

    def _agents_job(self, job: Job, workspace: Workspace) -> Job:
        config, phase, command = self._config, workspace.agent, job.command
        env = variables(phase.env, config.env) | dict(job.env) | {"METAOPT_AGENT": str(job.folder)}
        if workspace.files:
            env["METAOPT_FILES"] = "\n".join(workspace.files)
        elif command:
            command = from_workspace(command, self._baseline)
            if re.search(r"python[\d.]* -m ", command):
                env["PYTHONPATH"] = os.pathsep.join(map(str, job.path))
        # A limit that the user set holds too.
        stated = [job.timeout] if "timeout" in config.model_fields_set else []
        return replace(
            job,
            command=command,
            env=env,
            timeout=min([phase.timeout or job.timeout, *stated]),
            # As in Harbor, a container has a network unless its task says otherwise.
            network=phase.network is not False if workspace.has_image else phase.network,
            memory_mb=workspace.memory_mb,
        )

    async def _place(self, workspace: Workspace, job: Job) -> AbstractAsyncContextManager[Place]:
        if workspace.has_image:
            return open_contained(*await self._ready(workspace), workspace, job)
        return open_local(self._local, workspace)

    async def _ready(self, workspace: Workspace) -> tuple[Sandbox, Image]:
        async with self._opening:
            if not self._contained:
                sandbox = Sandbox(self._local.policy, self._work / "tasks", backend=Containers)
                self._contained = await self._stack.enter_async_context(sandbox)
        backend = self._contained.backend
        assert isinstance(backend, Containers)
        if workspace.image:
            image = await backend.engine.named_image(workspace.image, workspace.build_timeout)
        else:
            context = workspace.root / "environment"
            image = await backend.engine.built_image(context, workspace.build_timeout)
        return self._contained, image


def variables(stated: Mapping[str, str], granted: Collection[str]) -> dict[str, str]:
    """A task's variables. It may take the user's own only where the config grants them."""

    def value(text: str) -> str:
        if not (named := VARIABLE.fullmatch(text)):
            return text
        found = os.environ.get(named[1], named[2]) if named[1] in granted else named[2]
        if found is None:
            raise InputError(
                f'it needs ${named[1]}. Export it, and grant it: [agent] env = ["{named[1]}"]'
            )
        return found

    return {name: value(text) for name, text in stated.items()}
