"""Holds a job's files to their limit, and tells a job that fills the disk from a full disk."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

LOW = 2**30  # bytes free, below which a job may hold no more than is left
FULL = 2**24  # bytes free


def overuse(scratch: Path, growth: Callable[[], int], megabytes: int) -> str | None:
    """Why the job must be stopped, if it must."""
    used = growth()
    for top, _, names in os.walk(scratch):
        for name in names:
            with suppress(OSError):  # The job may be deleting its files.
                used += os.lstat(f"{top}/{name}").st_blocks * 512
    if used > megabytes * 2**20:
        return f"it passed the limit of sandbox.disk_mb = {megabytes}"
    with suppress(OSError):
        if used and shutil.disk_usage(scratch.parent).free < min(used, LOW):
            return "it was filling the disk with its files"
    return None


def is_full(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return shutil.disk_usage(folder).free < FULL
    return False
