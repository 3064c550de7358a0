"""Folders that hold candidates' files. No job can change them: each gets a view or a copy."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from metaopt.git import CandidateRepo
from metaopt.git.folders import write_files
from metaopt.sandbox.listing import Listing, Watcher


@dataclass(eq=False)
class Checkout:
    tree: str
    listing: Listing
    users: int = 0
    version: object = field(default_factory=object)  # replaced when files are added
    _is_damaged: bool = False

    @property
    def folder(self) -> Path:
        return self.listing.root

    def is_whole(self) -> bool:
        """Whether it has lost no file, as it may to a cleaner of /tmp."""
        self._is_damaged |= not self.listing.refresh() <= self.listing.entries.keys()
        return not self._is_damaged


class Checkouts:
    """Makes each checkout from another, by reuse or hard links, so a repo is written once."""

    def __init__(
        self,
        repo: CandidateRepo,
        work: Path,
        links: Mapping[str, Path],
        watcher: Watcher,
        seed: Checkout | None = None,
    ) -> None:
        """All checkouts come from `seed`, if there is one, and so hold what a build added to it."""
        self._repo = repo
        self._work = work
        self._links = links  # into the user's repo, by their place in a checkout
        self._watcher = watcher
        self.seed = seed
        self.all = [seed] if seed else []  # least recently used first
        self._bytecode: dict[str, tuple[str, bytes]] = {}  # its path and content, by source

    @contextmanager
    def of(self, tree: str) -> Iterator[Checkout]:
        checkout = next((each for each in self.all if each.tree == tree), None)
        if not (checkout and checkout.is_whole()):
            checkout = self._make(tree)
        self.all = [*(each for each in self.all if each is not checkout), checkout]
        checkout.users += 1
        try:
            yield checkout
        finally:
            checkout.users -= 1

    def keep_bytecode(self, bytecode: Mapping[str, tuple[str, bytes]]) -> None:
        """Otherwise each job would compile all of the agent. Python ignores it after an edit."""
        self._bytecode |= bytecode
        for checkout in self.all:
            self._write_bytecode(checkout.folder)
            checkout.listing.refresh()
            checkout.version = object()

    def _make(self, tree: str) -> Checkout:
        self.all = [each for each in self.all if each.is_whole()]
        idle = [each for each in self.all if not each.users and each is not self.seed]
        if idle:
            self.all.remove(source := idle[0])
            folder = source.folder
        else:
            self._work.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="checkout-", dir=self._work))
            if not (self.all or self.seed):
                write_files(self._repo, self._repo.files(tree), folder)
                link(folder, self._links)
                self._write_bytecode(folder)
                return Checkout(tree, Listing(folder, self._watcher))
            source = self.seed or self.all[0]
            shutil.copytree(source.folder, folder, True, copy_function=os.link, dirs_exist_ok=True)
        changes = self._repo.changes(source.tree, tree)
        for path in (path for path in self._bytecode if path in changes and not changes[path]):
            _discard(
                folder / self._bytecode[path][0], folder
            )  # Its folder would pass for a package.
        links = {} if self.seed else self._links  # A build's links are its own affair.
        _unlink(folder, links)  # An edit must not be written through one, into the user's repo.
        write_files(self._repo, changes, folder)
        link(folder, links)
        self._write_bytecode(folder)
        if not idle:
            return Checkout(tree, Listing(folder, self._watcher))
        source.listing.refresh()
        return Checkout(tree, source.listing)

    def _write_bytecode(self, folder: Path) -> None:
        for source, (path, content) in self._bytecode.items():
            if (folder / source).is_file() and _is_free(file := folder / path, folder):
                file.parent.mkdir(exist_ok=True)
                file.write_bytes(content)


def link(folder: Path, links: Mapping[str, Path]) -> None:
    for name, target in links.items():
        if _is_free(place := folder / name, folder):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(target)


def link_dependencies(folder: Path, links: Sequence[Path]) -> None:
    link(folder, {target.name: target for target in links})


def _unlink(folder: Path, links: Mapping[str, Path]) -> None:
    for name, target in links.items():
        if (place := folder / name).is_symlink() and place.readlink() == target:
            _discard(place, folder)


def _discard(file: Path, folder: Path) -> None:
    """Removes a file, and the folders that this leaves empty."""
    if _is_inside(file, folder):
        with suppress(OSError):
            file.unlink()
            for parent in file.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()


def _is_free(place: Path, folder: Path) -> bool:
    """Whether a file can be made there, with no file or link of the tree in its way."""
    is_blocked = any((folder / parent).is_file() for parent in place.relative_to(folder).parents)
    return _is_inside(place, folder) and not (is_blocked or os.path.lexists(place))


def _is_inside(place: Path, folder: Path) -> bool:
    return not any((folder / parent).is_symlink() for parent in place.relative_to(folder).parents)
