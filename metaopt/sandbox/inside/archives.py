"""Carries what an agent left from one place to another, and nothing that it only points to."""

from __future__ import annotations

import os
import shutil
import tarfile
from pathlib import Path
from typing import IO

from .paths import NOT_FILES, make_way, walk

LARGEST_ARCHIVE = 2**28  # bytes
TOP = "top"  # the name in an archive of the file or folder that was packed


def pack(archive: IO[bytes], path: Path) -> bool:
    """Returns false if it is too large."""
    size = path.stat().st_size if path.is_file() else sum(stamp.size for _, stamp in walk(path))
    if size > LARGEST_ARCHIVE:
        return False
    skipped = [f"{TOP}/{name.rstrip('/')}" for name in NOT_FILES if path == Path("/")]

    def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        is_readable = member.issym() or os.access(f"{path}{member.name.removeprefix(TOP)}", os.R_OK)
        return member if is_readable and member.name not in skipped else None

    with tarfile.open(fileobj=archive, mode="w") as files:
        if path.exists():
            files.add(path, TOP, filter=wanted)
    return True


def extract(archive: IO[bytes], target: Path) -> None:
    """Replaces `target`. Links that lead out of it are left out, and so are devices and pipes."""
    links = []
    with tarfile.open(fileobj=archive) as files:
        for member in files:
            first, *parts = member.name.split("/")
            if first != TOP or ".." in parts or member.isdev():
                continue
            make_way(place := target.joinpath(*parts), target.parent)
            if member.issym():
                place.symlink_to(member.linkname)
                links.append(place)
            elif member.isdir():
                place.mkdir()
                place.chmod(0o777)
            elif content := files.extractfile(member):
                with place.open("wb") as file:
                    shutil.copyfileobj(content, file)
                place.chmod(member.mode & 0o777 | 0o644)
    real = Path(os.path.realpath(target.parent), target.name)
    for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(real)]:
        link.unlink()
