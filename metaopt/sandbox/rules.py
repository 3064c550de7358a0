"""Landlock rules, built here and enforced by each job on itself."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from landlockpy import AccessFS, AccessNet, Ruleset, Scope, supported

READ = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.READ_DIR
WRITE = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
ON_A_FILE = (
    AccessFS.EXECUTE
    | AccessFS.READ_FILE
    | AccessFS.WRITE_FILE
    | AccessFS.TRUNCATE
    | AccessFS.IOCTL_DEV
    | AccessFS.RESOLVE_UNIX
)

Rule = tuple[str, AccessFS]


def available() -> bool:
    return sys.platform == "linux" and supported()


def rules(access: AccessFS, paths: Iterable[Path]) -> list[Rule]:
    return [(str(path), access if path.is_dir() else access & ON_A_FILE) for path in paths]


def ruleset(paths: Iterable[Rule], port: int | None) -> Ruleset:
    """A job's ruleset. With a `port`, that is the only one that may be reached."""
    built = Ruleset(
        handled_net=None if port else AccessNet.NONE,
        scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET,
    )
    for path, access in paths:
        with suppress(FileNotFoundError, PermissionError):
            built.allow_path(path, access)
    if port:
        built.allow_port(port, AccessNet.CONNECT_TCP)
    return built
