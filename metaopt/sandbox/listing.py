"""Knows what a folder holds, and finds what changed in it without reading all of it again."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple


class Stamp(NamedTuple):
    """Tells one version of a file from another. A folder's has only its mode."""

    mode: int
    inode: int = 0
    size: int = 0
    modified: int = 0
    changed: int = 0  # which a new hard link also moves


class Watcher:
    """One inotify instance for many listings, since a user may have only a few."""

    def __init__(self) -> None:
        self._inotify: Any = None
        self._watches: dict[int, tuple[Listing, str]] = {}
        with suppress(ImportError, OSError):  # Without it, every folder is read again.
            from inotify_simple import INotify, flags, masks

            self._flags = flags
            self._changes = masks.ALL_EVENTS & ~(flags.ACCESS | flags.OPEN | flags.CLOSE_NOWRITE)
            self._inotify = INotify(nonblocking=True)

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()

    def watch(self, listing: Listing, folder: str) -> bool:
        if not self._inotify:
            return False
        events = self._changes | (0 if listing.opened is None else self._flags.OPEN)
        try:
            self._watches[self._inotify.add_watch(listing.root / folder, events)] = listing, folder
        except OSError:  # The user has run out of watches.
            return False
        return True

    def deliver(self) -> None:
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            if event.mask & self._flags.Q_OVERFLOW:
                for listing, _ in self._watches.values():
                    listing.suspects.add("")
                    listing.opened = None
            elif event.mask & self._flags.IGNORED:
                self._watches.pop(event.wd, None)
            elif event.wd in self._watches:
                listing, folder = self._watches[event.wd]
                path = f"{folder}/{event.name}".strip("/")
                if not event.mask & self._flags.OPEN:
                    listing.suspects.add(path)
                elif listing.opened is not None:
                    listing.opened.add(path)


class Listing:
    def __init__(self, root: Path, watcher: Watcher, notes_opens: bool = False) -> None:
        self.root = root
        self.entries: dict[str, Stamp] = {}  # by relative path; the root's is ""
        self.suspects = {""}
        self.opened: set[str] | None = set() if notes_opens else None  # None: not known
        self._watcher = watcher
        self._is_watched = True
        self.refresh()

    def refresh(self) -> set[str]:
        """The paths that were added, changed or removed since the last call."""
        self._watcher.deliver()
        suspects, self.suspects = self.suspects if self._is_watched else {""}, set()
        changed = set()
        for path in topmost(suspects):
            before = self._forget(path)
            after = self._scan(path)
            changed |= {name for name, _ in before.items() ^ after.items()}
            self.entries |= after
        return changed

    def _forget(self, path: str) -> dict[str, Stamp]:
        names = [path] if path in self.entries else []
        if names and stat.S_ISDIR(self.entries[path].mode):
            inside = f"{path}/".lstrip("/")
            names += [name for name in self.entries if name and name.startswith(inside)]
        return {name: self.entries.pop(name) for name in names}

    def _scan(self, top: str) -> dict[str, Stamp]:
        found, queue = {}, [top]
        for path in queue:
            with suppress(OSError):  # A job may be deleting it, or have closed it.
                facts = os.lstat(whole := f"{self.root}/{path}")
                if not stat.S_ISDIR(facts.st_mode):
                    times = facts.st_mtime_ns, facts.st_ctime_ns
                    found[path] = Stamp(facts.st_mode, facts.st_ino, facts.st_size, *times)
                    continue
                found[path] = Stamp(facts.st_mode)
                if not self._watcher.watch(self, path):
                    self._is_watched, self.opened = False, None
                queue += [f"{path}/{name}".lstrip("/") for name in os.listdir(whole)]  # noqa: PTH208
        return found


def topmost(paths: set[str]) -> list[str]:
    """Those of the relative paths that lie under no other."""
    if "" in paths:
        return [""]
    kept, last = [], "\0"
    for name in sorted(f"{path}/" for path in paths):
        if not name.startswith(last):
            kept.append((last := name)[:-1])
    return kept


def remove(path: Path) -> None:
    """Removes a file or a folder, even one that a job has made read-only."""
    if not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for top, folders, _ in os.walk(path):
        for folder in (Path(top, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)
