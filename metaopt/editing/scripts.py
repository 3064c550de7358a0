"""Runs the editor's own scripts in a sandbox, beside a version of the agent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from metaopt.git import CandidateRepo
from metaopt.git.folders import write_files
from metaopt.sandbox import Finished, Job, Sandbox
from metaopt.sandbox.checkouts import link_dependencies

SCRIPT_SECONDS = 60  # A script is for a quick look; rollouts have their own tool.


@dataclass
class ScriptRunner:
    repo: CandidateRepo
    links: Sequence[Path]  # the agent's installed packages
    open_sandbox: Callable[[], Awaitable[Sandbox]]
    _sandbox: Sandbox | None = None  # opened on first use, since most runs need none

    async def run(self, tree: str, command: str, stdin: str) -> Finished:
        """What the script writes is thrown away, and it reaches no model."""
        sandbox = self._sandbox = self._sandbox or await self.open_sandbox()
        async with sandbox.scratch_folder() as checkout:
            write_files(self.repo, self.repo.files(tree), checkout)
            link_dependencies(checkout, self.links)
            job = Job(checkout, stdin, SCRIPT_SECONDS, command, write=[checkout])
            return await sandbox.run(job, None)
