"""Runs a candidate on one input, as a process in the sandbox."""

from __future__ import annotations

import asyncio
import errno
import os
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeVar

from metaopt.config import AgentConfig
from metaopt.errors import InputError
from metaopt.gateway import Caller, Client
from metaopt.git import CandidateRepo
from metaopt.git.folders import dependency_folders
from metaopt.records import Assignment
from metaopt.sandbox.access import Policy
from metaopt.sandbox.backend import Finished, Job, LauncherLost, Mount
from metaopt.sandbox.builds import BuildFailed, Builds
from metaopt.sandbox.checkouts import Checkouts
from metaopt.sandbox.copies import Copies
from metaopt.sandbox.listing import Watcher
from metaopt.sandbox.preloading import Preloader, Verdict
from metaopt.sandbox.sandbox import Sandbox
from metaopt.sandbox.workspace.rollouts import Workspaces

T = TypeVar("T")

DISK_PAUSE = 1.0  # seconds
RECENT_VERDICTS = 8  # that a new tree is compared with, beside the baseline's
CHECKOUT = Path("/metaopt/agent")  # where a job sees its checkout, if the back end can mount
NODE_CACHES = (".cache", ".vite", ".vite-temp")  # in node_modules; each job starts without them


class Agent(Protocol):
    async def run(
        self, tree: str, text: str, caller: Caller, assignment: Assignment | None = None
    ) -> Finished:
        """Runs one rollout. Raises LauncherLost if the sandbox failed, and not the candidate."""


async def once_more_if_lost(attempt: Callable[[], Awaitable[T]]) -> T:
    """For runs outside an evaluation, such as the first ones, which a port clash would spoil."""
    with suppress(LauncherLost):
        return await attempt()
    return await attempt()


class ProcessAgent:
    def __init__(
        self,
        config: AgentConfig,
        sandbox: Sandbox,
        repo: CandidateRepo,
        baseline: str,
        watcher: Watcher,
    ) -> None:
        self.config = config
        self.sandbox = sandbox
        self.load_error = ""  # the log, if the baseline's entry could not be imported
        self.workspaces = Workspaces(config, sandbox, repo.files(baseline))
        self._repo = repo
        self._sources = _sources(config.repo, sandbox.backend.python_path, repo, baseline)
        links, place = _links(config, sandbox.policy), sandbox.scratch
        self._checkouts = Checkouts(repo, sandbox.backend.work, links, watcher)
        self._builds = Builds(repo, place, links, watcher, self._build) if config.build else None
        self._copies = Copies(place, watcher)
        self._preloader = Preloader(sandbox)
        self._verdicts: dict[str, Verdict] = {}  # by tree
        self._checking: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(
        self, tree: str, text: str, caller: Client, assignment: Assignment | None = None
    ) -> Finished:
        try:
            is_forked = not assignment and await self._is_served(tree)
            async with self.job(tree, text) as job:
                if assignment:
                    done = await self.workspaces.run(job, assignment, caller)
                else:
                    done = await self.sandbox.run(replace(job, is_forked=is_forked), caller)
        except BuildFailed as error:
            return error.finished
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.ENOENT) and type(error) is not shutil.Error:
                raise
            # Another rollout is filling the disk, or a cleaner is emptying it. Both soon end.
            await asyncio.sleep(DISK_PAUSE)
            raise LauncherLost(f"A rollout's files could not be written: {error}") from None
        if self.config.command:  # the line break that ends a print is no part of the answer
            return done._replace(output=done.output.removesuffix("\n").removesuffix("\r"))
        return done

    @asynccontextmanager
    async def job(self, tree: str, text: str) -> AsyncIterator[Job]:
        """A job whose folder is a private, writable view of the built tree. Raises BuildFailed."""
        checkouts = await self._builds.of(tree) if self._builds else self._checkouts
        config, backend = self.config, self.sandbox.backend
        job = Job(CHECKOUT, text, config.timeout, config.command, config.entry)
        with ExitStack() as stack:
            checkout = stack.enter_context(checkouts.of(tree))
            if backend.can_overlay:
                job = replace(job, mounts=[Mount(checkout.folder, CHECKOUT, "private")])
            else:
                copy = stack.enter_context(self._copies.of(checkout))
                job = self._writing_in(copy.listing.root, job, copy.growth)
            if checkouts.seed and not backend.can_mount:  # A build may have noted its own path.
                job = replace(job, read=[checkouts.seed.folder])
            yield self._with_path(job)
            if not checkout.is_whole():
                raise LauncherLost(f"Something keeps deleting files from {backend.work}.")

    @asynccontextmanager
    async def warmed_up(self, baseline: str) -> AsyncIterator[None]:
        """Builds the baseline, and preloads the packages that it imports."""
        async with AsyncExitStack() as stack:
            try:
                checkouts = await self._builds.of(baseline) if self._builds else self._checkouts
            except BuildFailed as error:
                raise InputError(
                    f"agent.build: on the baseline, {error.finished.failure}"
                ) from None
            if self.config.entry:
                stack.push_async_callback(self._preloader.close)
                async with self.job(baseline, "") as job:
                    done = await self._preloader.start(job)
                self.load_error = done.log if done.failure else ""  # The first rollout reports it.
                self._verdicts[baseline] = self._preloader.first_verdict
                checkouts.keep_bytecode(self._preloader.bytecode)
            yield

    async def _is_served(self, tree: str) -> bool:
        """Whether the tree's rollouts may be forks of the template."""
        if not self._preloader.has_template:
            return False
        async with self._checking[tree]:
            if tree not in self._verdicts:
                self._verdicts[tree] = self._known_verdict(tree) or await self._check(tree)
        if self._verdicts[tree].is_served:
            await self._preloader.revive()
        return self._verdicts[tree].is_served

    async def _check(self, tree: str) -> Verdict:
        async with self.job(tree, "") as job:
            return await self._preloader.check(job)

    def _known_verdict(self, tree: str) -> Verdict | None:
        """That of a served tree with the same names, and the same content in all that it read."""
        served = [item for item in self._verdicts.items() if item[1].is_served and not self._builds]
        for other, verdict in served[:1] + served[:0:-1][:RECENT_VERDICTS]:
            changes = self._repo.changes(other, tree)
            if all(
                new and self._repo.entry(other, path) and path not in verdict.opened
                for path, new in changes.items()
            ):
                return verdict
        return None

    async def _build(self, folder: Path, growth: Callable[[], int]) -> Finished:
        job = Job(CHECKOUT, "", self.config.build_timeout, self.config.build)
        return await self.sandbox.run(self._with_path(self._writing_in(folder, job, growth)), None)

    def _writing_in(self, folder: Path, job: Job, growth: Callable[[], int]) -> Job:
        if self.sandbox.backend.can_mount:
            return replace(job, mounts=[Mount(folder, CHECKOUT, "write")], growth=growth)
        return replace(job, folder=folder, write=[folder], growth=growth)

    def _with_path(self, job: Job) -> Job:
        path = [job.folder / source for source in self._sources]
        env = {"PYTHONPATH": os.pathsep.join(map(str, path))} if path else {}
        return replace(job, path=[job.folder, *path], env=env)


@asynccontextmanager
async def open_process_agent(
    config: AgentConfig, policy: Policy, repo: CandidateRepo, baseline: str, work: Path
) -> AsyncIterator[ProcessAgent]:
    if config.build:  # Its programs may be installed outside the system's folders too.
        policy = replace(policy, command=f"{config.build}\n{policy.command or ''}")
    with closing(Watcher()) as watcher:
        async with Sandbox(policy, work) as sandbox:
            agent = ProcessAgent(config, sandbox, repo, baseline, watcher)
            async with aclosing(agent.workspaces), agent.warmed_up(baseline):
                yield agent


def _links(config: AgentConfig, policy: Policy) -> dict[str, Path]:
    """Installed packages and granted paths of the repo, which stand in where the tree has none."""
    shown = {path for path in (*config.read, *config.write) if path not in policy.hidden}
    for folder in dependency_folders(config.repo):
        if folder.name == "node_modules" and folder not in shown:
            # `npm ci` empties it and tools keep caches in it, so it is a folder of links.
            shown |= {path for path in folder.iterdir() if path.name not in NODE_CACHES}
        else:
            shown.add(folder)
    return {
        str(path.relative_to(config.repo)): path
        for path in sorted(shown)
        if config.repo and config.repo in path.parents and path.exists()
    }


def _sources(
    folder: Path | None, python_path: Sequence[Path], repo: CandidateRepo, baseline: str
) -> list[Path]:
    """A package installed in place must be imported from the candidate, not from the repo."""
    top = folder.resolve() if folder else None
    inside = [
        p.relative_to(top) for p in map(Path.resolve, python_path) if top and p.is_relative_to(top)
    ]
    if found := [path for path in inside if not any("python" in part for part in path.parts)]:
        return found
    return [Path("src")] if any(path.startswith("src/") for path in repo.files(baseline)) else []
