"""Reads and writes below a folder that an agent has had, without following its links."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# What a workspace that is all of / leaves out.
NOT_FILES = ("proc/", "sys/", "dev/", "logs/", "metaopt/", ".metaopt/")
ALL_RIGHTS = os.R_OK | os.W_OK | os.X_OK


class Stamp(NamedTuple):
    """No process can set `changed`, so an equal stamp means an untouched file."""

    mode: int
    size: int
    modified: int
    changed: int


class Content(NamedTuple):
    data: bytes  # for a link, its target
    mode: int


def stamp_of(found: os.stat_result) -> Stamp:
    return Stamp(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def walk(top: Path, rights: int = os.R_OK | os.X_OK) -> Iterator[tuple[str, Stamp]]:
    """Unlocks each folder that denies `rights`, since one that is not listed could hide a hook."""
    skipped = NOT_FILES if top == Path("/") else ()
    prefixes = [] if top.is_symlink() else [""]
    for prefix in prefixes:
        with suppress(OSError):
            _unlock(folder := f"{top}/{prefix}", rights)
            for entry in os.scandir(folder):
                if not entry.is_dir(follow_symlinks=False):
                    yield prefix + entry.name, stamp_of(entry.stat(follow_symlinks=False))
                elif (inner := f"{prefix}{entry.name}/") not in skipped:
                    prefixes.append(inner)


def between(top: Path, path: Path) -> list[Path]:
    """The folders below `top` that lead to `path`, the outermost first."""
    return [top / above for above in reversed(path.relative_to(top).parents[:-1])]


def read(path: Path, limit: int = -1, top: Path | None = None) -> Content | None:
    """None for what is neither a file nor a link, or lies behind a link below `top`."""
    with suppress(OSError):
        if top and any(map(Path.is_symlink, between(top, path))):
            return None
        if stat.S_ISLNK(mode := path.lstat().st_mode):
            return Content(os.fsencode(path.readlink()), mode)
        if stat.S_ISREG(mode):
            with path.open("rb", buffering=0 if limit < 0 else -1) as file:
                return Content(file.read(limit), mode)
    return None


def make_way(path: Path, top: Path) -> None:
    """Leaves real folders down to `path`, and nothing there."""
    top.mkdir(parents=True, exist_ok=True)
    _unlock(top)
    for folder in between(top, path):
        if folder.is_symlink() or not folder.is_dir():
            folder.unlink(missing_ok=True)
            folder.mkdir()
        _unlock(folder)
    if path.is_dir() and not path.is_symlink():
        list(walk(path, ALL_RIGHTS))  # This unlocks its folders.
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write(path: Path, content: Content | None, top: Path) -> None:
    make_way(path, top)
    if content and stat.S_ISLNK(content.mode):
        path.symlink_to(os.fsdecode(content.data))
    elif content:
        path.write_bytes(content.data)
        path.chmod(stat.S_IMODE(content.mode))


def _unlock(folder: str | Path, rights: int = ALL_RIGHTS) -> None:
    if not os.access(folder, rights):
        with suppress(OSError):
            Path(folder).chmod(0o755)
