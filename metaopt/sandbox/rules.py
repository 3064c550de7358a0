"""Landlock rules, built here and enforced by each job on itself."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from landlockpy import AccessFS, AccessNet, Ruleset, Scope, supported

from metaopt.sandbox.backend import Unavailable

READ = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.READ_DIR
WRITE = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
UNLISTED = (
    AccessFS.READ_FILE
    | AccessFS.WRITE_FILE
    | AccessFS.TRUNCATE
    | AccessFS.MAKE_REG
    | AccessFS.REMOVE_FILE
)
ON_A_FILE = (
    AccessFS.EXECUTE
    | AccessFS.READ_FILE
    | AccessFS.WRITE_FILE
    | AccessFS.TRUNCATE
    | AccessFS.IOCTL_DEV
    | AccessFS.RESOLVE_UNIX
)

Rule = tuple[str, AccessFS]


def require_landlock() -> None:
    if not supported():
        raise Unavailable("it needs Linux 5.13 or later, with Landlock.")


def rules(access: AccessFS, paths: Iterable[Path]) -> list[Rule]:
    return [(str(path), access if path.is_dir() else access & ON_A_FILE) for path in paths]


def ruleset(paths: Iterable[Rule], network: bool) -> Ruleset:
    """A job's ruleset. Without `network`, it can neither connect nor bind by itself."""
    built = Ruleset(
        handled_net=AccessNet.NONE if network else None,
        scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET,
    )
    for path, access in paths:
        with suppress(FileNotFoundError, PermissionError):
            built.allow_path(path, access)
    return built
