"""Runs the git program."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from metaopt.errors import MetaoptError

NEEDED_TO_START = ("PATH", "LD_LIBRARY_PATH")
NO_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}


class GitError(MetaoptError):
    """Git refused a command, or an object is missing."""


def run_git(
    folder: Path,
    *args: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    with_exceptions: bool = True,
) -> bytes:
    """Git's exact output. The environment defaults to `user_environment()`."""
    done = subprocess.run(
        ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *args],
        cwd=folder,
        env=user_environment() if env is None else env,
        input=stdin,
        capture_output=True,
    )
    if done.returncode and with_exceptions:
        raise GitError(f"git failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def user_environment() -> dict[str, str]:
    """The user's settings apply, but variables such as a hook's GIT_DIR do not."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}


def bare_environment() -> dict[str, str]:
    """Without HOME or system settings, a patch or a merge is the same everywhere."""
    return {name: os.environ[name] for name in NEEDED_TO_START if name in os.environ} | NO_SETTINGS
