"""Copies files between trees and folders on disk."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from metaopt.git.repo import EXECUTABLE, REGULAR, SYMLINK, CandidateRepo, Changes, Entry

# Installed packages: far too large to version, so checkouts link to the user's own.
DEPENDENCY_FOLDERS = (".venv", "venv", "node_modules")
CLUTTER = {".git", "__pycache__", ".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


def write_files(repo: CandidateRepo, changes: Changes, folder: Path) -> None:
    """Deletions go first, so that a file and a folder can trade places."""
    folder.mkdir(parents=True, exist_ok=True)
    made = {""}
    for path, entry in sorted(changes.items(), key=lambda change: change[1] is not None):
        target = folder / path
        target.unlink(missing_ok=True)
        if entry is None:
            with suppress(OSError):
                for above in list(Path(path).parents)[:-1]:
                    (folder / above).rmdir()
            continue
        if (parent := path.rpartition("/")[0]) not in made:
            target.parent.mkdir(parents=True, exist_ok=True)
            made.add(parent)
        if entry.mode == SYMLINK:
            target.symlink_to(os.fsdecode(repo.read(entry.sha)))
            continue
        target.write_bytes(repo.read(entry.sha))
        if entry.mode == EXECUTABLE:
            target.chmod(0o755)


def read_content(path: Path) -> tuple[bytes, int] | None:
    """A file's content and mode. A link is never followed, and a pipe or socket gives None."""
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return os.fsencode(path.readlink()), SYMLINK
    if stat.S_ISREG(mode):
        return path.read_bytes(), EXECUTABLE if mode & stat.S_IXUSR else REGULAR
    return None


def read_file(repo: CandidateRepo, path: Path) -> Entry | None:
    found = read_content(path)
    return repo.blob(*found) if found else None


def walk(folder: Path, prefix: str = "") -> Iterator[str]:
    """Every file and link below `folder`, apart from clutter and installed packages."""
    for found in os.scandir(folder):
        if found.name in CLUTTER or found.name in DEPENDENCY_FOLDERS:
            continue
        if found.is_dir(follow_symlinks=False):
            yield from walk(Path(found.path), f"{prefix}{found.name}/")
        else:
            yield prefix + found.name


def dependency_folders(repo: Path | None) -> list[Path]:
    return [repo / name for name in DEPENDENCY_FOLDERS if repo and (repo / name).is_dir()]
