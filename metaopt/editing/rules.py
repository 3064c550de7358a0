"""What an edit may do, whichever editor made it."""

from __future__ import annotations

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from metaopt.editing.sizes import SizeLimits
from metaopt.git import SYMLINK, CandidateRepo
from metaopt.git.folders import DEPENDENCY_FOLDERS

# These make git, or a user's machine, run or rewrite things once the edit is exported.
GIT_MACHINERY = re.compile(
    r"\.git(attributes|modules|ignore|config|hooks)?|git~1(:.*)?|\.git:.*|\.husky|\.pre-commit-config\.yaml"
)
PARSERS: dict[str, Callable[[bytes], object]] = {
    ".py": ast.parse,
    ".json": json.loads,
    ".jsonl": lambda content: [json.loads(line) for line in content.splitlines() if line.strip()],
    ".toml": lambda content: tomllib.loads(content.decode()),
}


class Refused(Exception):
    """The edit breaks a rule, or cannot be applied. The message tells the editor how to fix it."""


class EditRules:
    def __init__(
        self, repo: CandidateRepo, editable: list[str], barred: Iterable[str], limits: SizeLimits
    ) -> None:
        self.patterns = editable
        self._repo = repo
        self._limits = limits
        self._editable = GitIgnoreSpec.from_lines(editable)
        self._barred = tuple(f"{path.casefold()}/" for path in barred)  # left out of checkouts
        self.why_not = cache(self._why_not)

    def _why_not(self, path: str) -> str | None:
        parts = path.split("/")
        if any(part in ("", ".", "..") for part in parts) or re.search(r"[\x00-\x1f\\]", path):
            return "a path must be relative to the repo, and stay inside it"
        if len(parts) > 40 or any(len(part.encode(errors="replace")) > 255 for part in parts):
            return "the path is too long"
        # Some file systems ignore case, trailing dots and invisible characters.
        plain = [re.sub(r"[^!-~]", "", part).casefold().rstrip(".") for part in parts]
        if any(GIT_MACHINERY.fullmatch(part) for part in plain):
            return "git's own files are protected"
        if parts[0] in DEPENDENCY_FOLDERS or f"{path.casefold()}/".startswith(self._barred):
            return "it is protected"
        if not self._editable.match_file(path):
            return f"it is protected; only files that match {', '.join(self.patterns)} may change"
        return None

    def check_path(self, path: str) -> None:
        if reason := self.why_not(path):
            raise Refused(f"{path} cannot be changed: {reason}.")

    def check(self, parent: str, tree: str) -> None:
        """Raise Refused if the change breaks any rule."""
        changes = self._repo.changes(parent, tree)
        if not changes:
            raise Refused("No file was changed.")
        for path, entry in changes.items():
            self.check_path(path)
            if entry and entry.mode == SYMLINK:
                raise Refused(f"{path} is a symbolic link, which an edit may not make.")
            if entry and (fault := syntax_fault(path, self._repo.read(entry.sha))):
                # A file that never parsed may be a template, or meant for a newer Python.
                before = self._repo.entry(parent, path)
                if not (before and syntax_fault(path, self._repo.read(before.sha))):
                    raise Refused(f"{path} has a syntax error: {fault}")
        if excess := self._limits.excess(parent, tree):
            raise Refused(f"{excess} Make room by rewriting or removing something.")

    def describe(self, tree: str) -> str:
        """The rules, for an analyzer or an editor that starts from `tree`."""
        editable = ", ".join(self.patterns)
        return f"Only files that match {editable} may change. {self._limits.describe(tree)}"


def syntax_fault(path: str, content: bytes) -> str | None:
    if parse := PARSERS.get(PurePosixPath(path).suffix):
        try:
            with warnings.catch_warnings(action="ignore"):
                parse(content)
        except SyntaxError as error:
            return f"{error.msg}, line {error.lineno}: {(error.text or '').strip()}"
        except (ValueError, RecursionError, MemoryError) as error:
            return str(error)
    return None
