"""Runs a candidate on one input, as a process in the sandbox."""

from __future__ import annotations

import asyncio
import errno
import json
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from metaopt.config import AgentConfig
from metaopt.gateway import Caller, Client
from metaopt.git import CandidateRepo
from metaopt.git.folders import dependency_folders
from metaopt.sandbox.access import Policy
from metaopt.sandbox.backend import Finished, Job, LauncherLost
from metaopt.sandbox.checkouts import Checkouts
from metaopt.sandbox.sandbox import Sandbox

DISK_PAUSE = 1.0  # seconds


class Agent(Protocol):
    async def run(self, tree: str, text: str, caller: Caller) -> Finished:
        """Runs one rollout. Raises LauncherLost if the sandbox failed, and not the candidate."""


@dataclass
class ProcessAgent:
    config: AgentConfig
    sandbox: Sandbox
    checkouts: Checkouts
    sources: list[Path]  # folders of the repo that its interpreter imports from
    load_error: str = ""  # the log, if the baseline's entry could not be imported

    async def run(self, tree: str, text: str, caller: Client) -> Finished:
        try:
            with self.checkouts.of(tree) as folder:
                done = await self.sandbox.run(self._job(folder, text), caller)
                if self.checkouts.was_damaged(tree, folder):
                    raise LauncherLost(f"Something keeps deleting files from {folder.parent}.")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.ENOENT):
                raise
            # Another rollout is filling the disk, or a cleaner is emptying it. Both soon end.
            await asyncio.sleep(DISK_PAUSE)
            raise LauncherLost(f"A rollout's files could not be written: {error}") from None
        if self.config.command:  # the line break that ends a print is no part of the answer
            return done._replace(output=done.output.removesuffix("\n").removesuffix("\r"))
        return done

    async def warm_up(self, baseline: str) -> None:
        """Has the launcher import, once, the packages that the baseline imports."""
        with self.checkouts.of(baseline) as folder:
            done = await self.sandbox.find_imports(self._job(folder, ""))
        if done.failure:  # the first rollout reports it
            self.load_error = done.log
        else:
            self.sandbox.preload(json.loads(done.output))

    def _job(self, folder: Path, text: str) -> Job:
        config = self.config
        path = [folder / source for source in self.sources]
        return Job(
            folder,
            text,
            config.timeout,
            config.command,
            config.entry,
            path=[folder, *path],
            env={"PYTHONPATH": os.pathsep.join(map(str, path))} if path else {},
        )


@asynccontextmanager
async def open_process_agent(
    config: AgentConfig,
    policy: Policy,
    repo: CandidateRepo,
    baseline: str,
    work: Path,
    idle_kept: int = 4,
) -> AsyncIterator[ProcessAgent]:
    links = dependency_folders(config.repo)
    checkouts = Checkouts(repo, work, links, policy.isolation != "off", idle_kept)
    async with Sandbox(policy, work) as sandbox:
        sources = _editable_installs(config.repo, sandbox.backend.python_path)
        if not sources and any(path.startswith("src/") for path in repo.files(baseline)):
            sources = [Path("src")]
        agent = ProcessAgent(config, sandbox, checkouts, sources)
        if config.entry:
            await agent.warm_up(baseline)
        yield agent


def _editable_installs(repo: Path | None, python_path: Sequence[Path]) -> list[Path]:
    """A package installed in place must be imported from the candidate, not from the repo."""
    if repo is None:
        return []
    top = repo.resolve()
    inside = [p.resolve().relative_to(top) for p in python_path if p.resolve().is_relative_to(top)]
    return [path for path in inside if not any("python" in part for part in path.parts)]
