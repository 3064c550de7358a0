"""Runs the git program."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from metaopt.errors import InputError, MetaoptError

NEEDED_TO_START = ("PATH", "LD_LIBRARY_PATH")
NO_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
# Git translates its refusal, but not the command that it offers as the fix.
TRUST_COMMAND = re.compile(rb"git config --global --add safe\.directory .+")


class GitError(MetaoptError):
    """Git refused a command, or an object is missing."""


class UntrustedRepo(InputError):
    """Git will not read a repo that belongs to another user."""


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
    if done.returncode and (fix := TRUST_COMMAND.search(done.stderr)):
        raise UntrustedRepo(
            f"Git refuses the repo that holds {folder}, since another user owns it (dubious"
            f" ownership). If you trust it, run: {os.fsdecode(fix[0])}"
        )
    if done.returncode and with_exceptions:
        raise GitError(f"git failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def user_environment() -> dict[str, str]:
    """The user's settings apply, but variables such as a hook's GIT_DIR do not."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("GIT_CONFIG_") or not name.startswith("GIT_")
    }


def bare_environment() -> dict[str, str]:
    """Without HOME or system settings, a patch or a merge is the same everywhere."""
    return {name: os.environ[name] for name in NEEDED_TO_START if name in os.environ} | NO_SETTINGS
