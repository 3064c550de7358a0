"""Folders that hold candidates' files while they run."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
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
        self._stamps: dict[Path, dict[Path, int | None]] = {}  # of each whole checkout's folders

    @contextmanager
    def of(self, tree: str) -> Iterator[Path]:
        folder = self._folders.pop(tree, None)
        if not (folder and self._is_whole(tree, folder)):
            folder = self._write(tree)
            self._stamps[folder] = _stamps(self._repo.files(tree), folder)
        self._folders[tree] = folder
        self._users[tree] += 1
        try:
            yield folder
        finally:
            self._users -= Counter([tree])

    def was_damaged(self, tree: str, folder: Path) -> bool:
        """Whether files are gone that no job can have deleted, as after a cleaner of /tmp."""
        return self._read_only and not self._is_whole(tree, folder)

    def _is_whole(self, tree: str, folder: Path) -> bool:
        """Deleting a file changes its folder's time, so files are looked for only then."""
        stamps = self._stamps[folder]
        if all(_modified(path) == stamp for path, stamp in stamps.items()):
            return True
        files = self._repo.files(tree)
        names = ["", *files, *(link.name for link in self._links)]
        if not all(os.path.lexists(folder / name) for name in names):
            return False
        self._stamps[folder] = _stamps(files, folder)
        return True

    def _write(self, tree: str) -> Path:
        idle = [other for other in self._folders if other not in self._users]
        before = next(iter(idle or self._folders), "")
        if self._read_only and before:
            source = self._folders[before]
            if not self._is_whole(before, source):
                del self._folders[before]
                return self._write(tree)
            if idle:
                folder = self._folders.pop(before)
            else:
                folder = self._new_folder()
                shutil.copytree(source, folder, True, copy_function=os.link, dirs_exist_ok=True)
            write_files(self._repo, self._repo.changes(before, tree), folder)
            return folder
        if len(idle) >= self._idle_kept:
            del self._stamps[self._folders[before]]
            shutil.rmtree(self._folders.pop(before), ignore_errors=True)
        folder = self._new_folder()
        write_files(self._repo, self._repo.files(tree), folder)
        link_dependencies(folder, self._links)
        return folder

    def _new_folder(self) -> Path:
        self._work.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="checkout-", dir=self._work))


def _stamps(files: Iterable[str], folder: Path) -> dict[Path, int | None]:
    folders = {"", *(path.rpartition("/")[0] for path in files)}
    return {path: _modified(path) for path in map(folder.joinpath, folders)}


def _modified(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def link_dependencies(folder: Path, links: Sequence[Path]) -> None:
    for target in links:
        if not (folder / target.name).exists():
            (folder / target.name).symlink_to(target)
