"""Folders that hold candidates' files while they run."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from metaopt.git import CandidateRepo
from metaopt.git.folders import write_files


class Checkouts:
    """Makes each checkout from another, by reuse or hard links, so a repo is written once."""

    def __init__(
        self,
        repo: CandidateRepo,
        work: Path,
        links: Sequence[Path],
        read_only: bool,
        idle_kept: int = 4,
    ) -> None:
        self._repo = repo
        self._work = work
        self._links = links  # installed packages in the user's repo
        self._read_only = read_only  # otherwise a job may have left something behind
        self._idle_kept = idle_kept  # of those that cannot be reused
        self._folders: dict[str, Path] = {}  # least recently used first
        self._users: Counter[str] = Counter()

    @contextmanager
    def of(self, tree: str) -> Iterator[Path]:
        self._folders[tree] = (
            self._folders.pop(tree) if tree in self._folders else self._write(tree)
        )
        self._users[tree] += 1
        try:
            yield self._folders[tree]
        finally:
            self._users -= Counter([tree])

    def _write(self, tree: str) -> Path:
        idle = [other for other in self._folders if other not in self._users]
        if self._read_only and self._folders:
            if idle:
                before, folder = idle[0], self._folders.pop(idle[0])
            else:
                before, folder = next(iter(self._folders)), self._new_folder()
                source = self._folders[before]
                shutil.copytree(source, folder, True, copy_function=os.link, dirs_exist_ok=True)
            write_files(self._repo, self._repo.changes(before, tree), folder)
            return folder
        if len(idle) >= self._idle_kept:
            shutil.rmtree(self._folders.pop(idle[0]), ignore_errors=True)
        folder = self._new_folder()
        write_files(self._repo, self._repo.files(tree), folder)
        link_dependencies(folder, self._links)
        return folder

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="checkout-", dir=self._work))


def link_dependencies(folder: Path, links: Sequence[Path]) -> None:
    for target in links:
        if not (folder / target.name).exists():
            (folder / target.name).symlink_to(target)
