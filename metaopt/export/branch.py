"""Edits as commits in the user's own repo. Its index, working tree and HEAD are never touched."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from git import GitCommandError

from metaopt.errors import InputError
from metaopt.git import SYMLINK, Entry, run_git
from metaopt.report.record import Record
from metaopt.report.wording import SHORT

OTHER_WAYS = "Use --patch or --dir."


class Row(NamedTuple):
    """One line of `git ls-tree`."""

    mode: str
    kind: str
    sha: str


class UserRepo:
    def __init__(self, record: Record, folder: Path | None) -> None:
        self._record = record
        self._head: str = record.source["head"]
        self._prefix = f"{record.source['prefix']}/".lstrip("/")
        if not (folder and self._head):
            raise InputError(f"The agent was not in a git repo with a commit. {OTHER_WAYS}")
        self.folder = folder
        if not folder.is_dir() or not self._ask("rev-parse", "--verify", f"{self._head}^{{tree}}"):
            raise InputError(
                f"{folder} no longer has the commit {self._head[:SHORT]}, on which the run began."
                f" {OTHER_WAYS}"
            )
        self.folder = Path(self._git("rev-parse", "--show-toplevel"))
        self._at_head = self._list("-r", self._head)

    def check_name(self, name: str, force: bool) -> None:
        if self._ask("check-ref-format", "--branch", name) != name:
            raise InputError(f"{name!r} cannot be the name of a git branch.")
        if f"branch refs/heads/{name}" in self._git("worktree", "list", "--porcelain").split("\n"):
            raise InputError(
                f"The branch {name} is checked out, so it is left alone. Name another."
            )
        if not force and self._ask("rev-parse", "--verify", f"refs/heads/{name}"):
            raise InputError(f"{self.folder} has a branch {name}. Name another, or add --force.")

    def write_branch(self, name: str, commits: list[tuple[str, str]], force: bool) -> None:
        """`commits` are the run's trees, each with its message."""
        record, tip = self._record, self._head
        trees = [record.origin.tree, *(tree for tree, _ in commits)]
        touched = [record.repo.changes(*pair) for pair in pairwise(trees)]
        # What was scored includes the user's uncommitted work, which must not pass for an edit.
        own = {*record.source["dirty"], *(path for paths in touched for path in paths)}
        message = (
            f"Record uncommitted changes from before metaopt run {record.folder.name}\n\n"
            "These were in the working tree when the run began, and are part of its baseline.\n"
            "metaopt did not write them."
        )
        tip = self._commit(tip, record.origin.tree, own, message)
        for (tree, message), paths in zip(commits, touched, strict=True):
            tip = self._commit(tip, tree, paths, message)
        self._git("branch", *["--force"] * force, "--", name, tip)

    def _commit(self, parent: str, tree: str, paths: Iterable[str], message: str) -> str:
        """`parent`, with `paths` as they are in the run's `tree`."""
        rows = {self._prefix + p: self._row(p, self._record.repo.entry(tree, p)) for p in paths}
        before = self._git("rev-parse", f"{parent}^{{tree}}")
        after = self._tree(before, rows) or self._git("mktree", given=b"")
        if after == before:
            return parent
        nobody = ("-c", "user.name=metaopt", "-c", "user.email=metaopt@localhost")
        known = self._ask("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")
        command = (*(() if known else nobody), "commit-tree", "-p", parent, after)
        return self._git(*command, given=f"{message}\n".encode(errors="replace"))

    def _row(self, path: str, entry: Entry | None) -> Row | None:
        if entry is None:
            return None
        repo, whole = self._record.repo, self._prefix + path
        began, committed = repo.entry(self._record.origin.tree, path), self._at_head.get(whole)
        # Where git converts a file on checkout, as core.autocrlf does, it is converted back.
        as_it_is = entry.mode == SYMLINK or (began and committed and began.sha == committed.sha)
        convert = "--no-filters" if as_it_is else f"--path={whole}"
        command = ("-c", "core.safecrlf=false", "hash-object", "-w", "--stdin", convert)
        mode = f"{entry.mode:o}"
        if began and committed and began.mode == entry.mode:
            # Under core.fileMode = false, the modes on disk say nothing.
            mode = mode if path in self._record.source["dirty"] else committed.mode
        return Row(mode, "blob", self._git(*command, given=repo.read(entry.sha)))

    def _tree(self, base: str | None, changes: Mapping[str, Row | None]) -> str | None:
        """None when nothing is left in it."""
        rows: dict[str, Row | None] = dict(self._list(base)) if base else {}
        below: dict[str, dict[str, Row | None]] = defaultdict(dict)
        for path, row in changes.items():
            if "/" in path:
                below[path.partition("/")[0]][path.partition("/")[2]] = row
        for name, inner in below.items():
            _, kind, sha = rows.get(name) or (None, None, None)
            if kind == "commit":
                raise InputError(f"An edit changes files in the submodule {name}. {OTHER_WAYS}")
            if subtree := self._tree(sha if kind == "tree" else None, inner):
                rows[name] = Row("040000", "tree", subtree)
            elif kind == "tree":
                rows[name] = None
        for path, row in changes.items():
            if "/" not in path and (row or (old := rows.get(path)) is None or old.kind == "blob"):
                rows[path] = row
        listing = "".join(f"{' '.join(row)}\t{name}\0" for name, row in rows.items() if row)
        return (
            self._git("mktree", "-z", "--missing", given=os.fsencode(listing)) if listing else None
        )

    def _list(self, *args: str) -> dict[str, Row]:
        lines = (line.split("\t", 1) for line in self._git("ls-tree", "-z", *args).split("\0")[:-1])
        return {name: Row(*fields.split()) for fields, name in lines}

    def _ask(self, *args: str) -> str:
        """Empty when git says no."""
        try:
            return self._git(*args)
        except InputError:
            return ""

    def _git(self, *args: str, given: bytes = b"") -> str:
        with TemporaryFile() as stdin:
            stdin.write(given)
            stdin.seek(0)
            try:
                return os.fsdecode(run_git(self.folder, *args, istream=stdin)).removesuffix("\n")
            except GitCommandError as error:
                said = error.stderr.strip().removeprefix("stderr: ")
                raise InputError(f"git failed in {self.folder}: {said}") from None
