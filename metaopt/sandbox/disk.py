"""Tells a job that fills the disk from a disk that was full already."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

LOW = 2**30  # bytes free, below which a job's files are measured
FULL = 2**24  # bytes free


def is_being_filled(scratch: Path) -> bool:
    """Whether room is short, and this job holds more than is left for everything else."""
    with suppress(OSError):  # The job may be deleting its files.
        if (free := shutil.disk_usage(scratch).free) < LOW:
            files = (Path(top, name) for top, _, names in os.walk(scratch) for name in names)
            return sum(file.lstat().st_blocks * 512 for file in files) > free
    return False


def is_full_while_idle(scratches: Path) -> bool:
    """Whether the disk is full though no job has a scratch folder on it."""
    with suppress(FileNotFoundError):
        return shutil.disk_usage(scratches).free < FULL and not any(scratches.iterdir())
    return False
