"""Runs `[agent] build`, once for all the candidates that give it the same inputs."""

from __future__ import annotations

import asyncio
import stat
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from metaopt.git import CandidateRepo
from metaopt.git.folders import write_files
from metaopt.git.repo import SYMLINK
from metaopt.sandbox.backend import Finished
from metaopt.sandbox.checkouts import Checkout, Checkouts, link
from metaopt.sandbox.listing import Listing, Watcher, remove
from metaopt.text import clip

KEPT = 16  # idle builds; one may hold a whole node_modules
FEEDBACK_CHARS = 3000

# Runs the command in a folder, given a function that measures what it has written there.
Builder = Callable[[Path, Callable[[], int]], Awaitable[Finished]]


class BuildFailed(Exception):
    def __init__(self, done: Finished) -> None:
        said = f"{done.output}\n{done.log}".strip()
        failure = f"its build failed: {done.failure}\n{clip(said, FEEDBACK_CHARS)}".strip()
        self.finished = Finished("", said, failure)


@dataclass(eq=False)
class Build:
    seed: Checkout
    done: Finished
    inputs: set[str] | None  # the files that it opened or changed, if that is known
    checkouts: Checkouts


class Builds:
    def __init__(
        self,
        repo: CandidateRepo,
        parent: Path,
        links: Mapping[str, Path],
        watcher: Watcher,
        builder: Builder,
    ) -> None:
        self._repo = repo
        self._parent = parent
        self._links = links
        self._watcher = watcher
        self._builder = builder
        self._builds: list[Build] = []  # least recently used first
        self._running: dict[str, asyncio.Event] = {}

    async def of(self, tree: str) -> Checkouts:
        """The checkouts that hold the result of this tree's build. Raises BuildFailed."""
        while running := self._running.get(tree):
            await running.wait()
        self._builds = [each for each in self._builds if each.seed.is_whole()]
        build = next((each for each in self._builds[::-1] if self._serves(each, tree)), None)
        if not build:
            self._running[tree] = asyncio.Event()
            try:
                build = await self._build(tree)
            finally:
                self._running.pop(tree).set()
        self._builds = [*(each for each in self._builds if each is not build), build]
        self._drop_the_oldest()
        if build.done.failure:
            raise BuildFailed(build.done)
        return build.checkouts

    def _serves(self, build: Build, tree: str) -> bool:
        """A build may list folders, so a file that comes, goes or changes its mode is an input."""
        if any(checkout.tree == tree for checkout in (build.seed, *build.checkouts.all)):
            return True
        if build.inputs is None or build.done.failure:
            return False
        for path, new in self._repo.changes(build.seed.tree, tree).items():
            old = self._repo.entry(build.seed.tree, path)
            if path in build.inputs or not (old and new) or not old.mode == new.mode != SYMLINK:
                return False
        return True

    async def _build(self, tree: str) -> Build:
        self._parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="build-", dir=self._parent))
        write_files(self._repo, self._repo.files(tree), folder)
        link(folder, self._links)
        listing = Listing(folder, self._watcher, notes_opens=True)
        before = dict(listing.entries)

        def growth() -> int:
            listing.refresh()
            return sum(s.size for path, s in listing.entries.items() if before.get(path) != s)

        try:
            done = await self._builder(folder, growth)
        except BaseException:
            remove(folder)
            raise
        listing.suspects.add("")  # A new hard link to a file shows only in that file's stamp.
        listing.refresh()
        inputs, listing.opened = listing.opened, None
        if inputs is not None:
            inputs |= {path for path, _ in before.items() - listing.entries.items()}
        for path, stamp in list(listing.entries.items()):
            if stat.S_IFMT(stamp.mode) in (stat.S_IFSOCK, stat.S_IFIFO):  # They cannot be copied.
                (folder / path).unlink()
        listing.refresh()
        seed = Checkout(tree, listing)
        checkouts = Checkouts(self._repo, self._parent, self._links, self._watcher, seed)
        return Build(seed, done, inputs, checkouts)

    def _drop_the_oldest(self) -> None:
        idle = [b for b in self._builds if not any(each.users for each in b.checkouts.all)]
        for build in idle[:-KEPT]:
            self._builds.remove(build)
            for checkout in build.checkouts.all:
                remove(checkout.folder)
