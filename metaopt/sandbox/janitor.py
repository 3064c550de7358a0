"""Clean-up that also happens when metaopt is killed."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Jobs die with metaopt, but one may write a last file, and may have locked its folders.
REMOVE = 'for _ in 1 2 3 4 5; do chmod -R u+rwx "$1"; rm -rf "$1" && break; sleep 1; done'


@contextmanager
def if_killed(script: str, *arguments: object) -> Iterator[None]:
    """Runs a shell script if this process dies inside the block.

    The shell that waits is no child of ours, so killing a group or a tree of processes spares it.
    """
    watch = f"exec 3<&0; (read _ <&3 || {{ {script}; }}) &"
    waiting, alive = os.pipe()
    try:
        subprocess.run(
            ["/bin/sh", "-c", watch, "janitor", *map(str, arguments)],
            stdin=waiting,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        yield
    finally:
        os.write(alive, b"\n")
        os.close(alive)
        os.close(waiting)


@contextmanager
def temporary_folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    with if_killed(f"{REMOVE}; sleep 1; {REMOVE}", folder):
        try:
            yield folder
        finally:
            remove_folder(folder)


def remove_folder(folder: Path) -> None:
    """Removes it however deep or locked a job has left it."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        subprocess.run(["/bin/sh", "-c", REMOVE, "janitor", folder], stderr=subprocess.DEVNULL)
