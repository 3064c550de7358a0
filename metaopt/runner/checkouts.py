"""Folders that hold candidates' files while they run."""

from __future__ import annotations

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from metaopt.git import Vault
from metaopt.git.folders import write_files


class Checkouts:
    """An idle checkout is turned into the next one, so a large repo is not written again."""

    def __init__(
        self, vault: Vault, work: Path, links: Sequence[Path], read_only: bool, idle_kept: int = 4
    ) -> None:
        self._vault = vault
        self._work = work
        self._links = links  # installed packages in the user's repo
        self._read_only = read_only  # otherwise a job may have left something behind
        self._idle_kept = idle_kept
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
        if len(idle) >= self._idle_kept:
            folder = self._folders.pop(idle[0])
            if self._read_only:
                write_files(self._vault, self._vault.changes(idle[0], tree), folder)
                return folder
            shutil.rmtree(folder, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix="checkout-", dir=self._work))
        write_files(self._vault, self._vault.files(tree), folder)
        link_dependencies(folder, self._links)
        return folder


def link_dependencies(folder: Path, links: Sequence[Path]) -> None:
    for target in links:
        if not (folder / target.name).exists():
            (folder / target.name).symlink_to(target)
