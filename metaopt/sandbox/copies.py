"""Writable copies of checkouts, for back ends that cannot lay a private layer over one."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from metaopt.sandbox.checkouts import Checkout
from metaopt.sandbox.listing import Listing, Stamp, Watcher, remove, topmost


@dataclass
class Copy:
    listing: Listing
    version: object = None  # of its source
    original: dict[str, Stamp] = field(default_factory=dict)  # the source's, when it was copied
    spoiled: set[str] = field(default_factory=set)  # paths that a job has changed

    def growth(self) -> int:
        """Bytes in the files that the job has written."""
        self.spoiled |= self.listing.refresh()
        return sum(self.listing.entries[p].size for p in self.spoiled if p in self.listing.entries)

    def restore(self, source: Checkout) -> None:
        stale = self.spoiled | self.listing.refresh()
        if source.version is not self.version:
            wanted = {p: stamp._replace(changed=0) for p, stamp in source.listing.entries.items()}
            stale |= {path for path, _ in wanted.items() ^ self.original.items()}
            self.version, self.original = source.version, wanted
        for path in topmost(stale):
            remove(target := self.listing.root / path)
            if path not in self.original:
                continue
            if (origin := source.folder / path).is_dir() and not origin.is_symlink():
                shutil.copytree(origin, target, symlinks=True)
            else:
                shutil.copy2(origin, target, follow_symlinks=False)
        self.listing.suspects |= stale & {""}  # A new root has no watch that would report it.
        self.listing.refresh()
        self.spoiled = set()


class Copies:
    """A copy serves one job at a time. Between jobs, only what differs is written again."""

    def __init__(self, parent: Path, watcher: Watcher) -> None:
        self._parent = parent
        self._watcher = watcher
        self._idle: list[Copy] = []

    @contextmanager
    def of(self, source: Checkout) -> Iterator[Copy]:
        if self._idle:
            self._idle.sort(key=lambda copy: copy.version is source.version)
            copy = self._idle.pop()
        else:
            self._parent.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="copy-", dir=self._parent))
            copy = Copy(Listing(folder, self._watcher))
        copy.restore(source)
        try:
            yield copy
        finally:
            if copy.growth():  # Its room is given back at once.
                copy.restore(source)
            self._idle.append(copy)
