"""Edits as commits in the user's own repo. Its index, working tree and HEAD are never touched."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from metaopt.errors import InputError
from metaopt.formatting import SHORT, few
from metaopt.git import SYMLINK, Entry
from metaopt.git.command import GitError, run_git, user_environment
from metaopt.report.model.record import Record

OTHER_WAYS = "Use --patch or --dir."
SUBMODULE = 0o160000
# The scratch index is a plain one, and writing it runs none of the user's hooks.
PLAIN_INDEX = ("core.hooksPath=/dev/null", "core.splitIndex=false", "core.sparseCheckout=false")


class UserRepo:
    def __init__(self, record: Record, folder: Path | None) -> None:
        self._record = record
        self._head = record.source.head or ""
        self._prefix = f"{record.source.prefix}/".lstrip("/")
        if not (folder and self._head):
            raise InputError(f"The agent was not in a git repo with a commit. {OTHER_WAYS}")
        self.folder = folder
        if not folder.is_dir() or not self._ask("rev-parse", "--verify", f"{self._head}^{{tree}}"):
            raise InputError(
                f"{folder} no longer has the commit {self._head[:SHORT]}, on which the run began."
                f" {OTHER_WAYS}"
            )
        self.folder = Path(self._git("rev-parse", "--show-toplevel"))
        self._at_head = self._files_at(self._head)

    def check_name(self, name: str, force: bool) -> None:
        if self._ask("check-ref-format", "--branch", name) != name:
            raise InputError(f"{name!r} cannot be the name of a git branch.")
        if f"branch refs/heads/{name}" in self._git("worktree", "list", "--porcelain").split("\n"):
            raise InputError(
                f"The branch {name} is checked out, so it is left alone. Name another."
            )
        if not force and self._ask("rev-parse", "--verify", f"refs/heads/{name}"):
            raise InputError(f"{self.folder} has a branch {name}. Name another, or add --force.")

    def write_branch(self, name: str, commits: list[tuple[str, str]], force: bool) -> str:
        """`commits` are the run's trees, each with its message. Returns a note for the user."""
        record, tip = self._record, self._head
        trees = [record.origin.tree, *(tree for tree, _ in commits)]
        touched = [record.repo.changes(*pair) for pair in pairwise(trees)]
        # What was scored includes the user's uncommitted work, which must not pass for an edit.
        edited = {path for paths in touched for path in paths}
        written = {path for paths in touched for path, entry in paths.items() if entry}
        untracked = self._untracked({*record.source.dirty, *edited} - written)
        own = {*record.source.dirty, *edited} - untracked
        message = (
            f"Record uncommitted changes from before metaopt run {record.folder.name}\n\n"
            "These were in the working tree when the run began, and are part of its baseline.\n"
            "metaopt did not write them."
        )
        tip = self._commit(tip, record.origin.tree, own, message)
        note = " It starts with a commit of your uncommitted changes." if tip != self._head else ""
        for (tree, message), paths in zip(commits, touched, strict=True):
            tip = self._commit(tip, tree, paths, message)
        self._git("branch", "--force" if force else "--no-force", "--", name, tip)
        if absent := sorted(untracked - edited):
            note += f" The agent was scored with untracked files that it lacks: {few(absent, 5)}."
        return note

    def _untracked(self, paths: set[str]) -> set[str]:
        """The paths that the user has neither committed nor staged, and may never mean to."""
        tracked = {*self._at_head, *self._git("ls-files", "-z").split("\0")}
        return {path for path in paths if self._prefix + path not in tracked}

    def _commit(self, parent: str, tree: str, paths: Iterable[str], message: str) -> str:
        """`parent`, with `paths` as they are in the run's `tree`."""
        files = {self._prefix + p: self._copy(p, self._record.repo.entry(tree, p)) for p in paths}
        before = self._git("rev-parse", f"{parent}^{{tree}}")
        after = self._tree(before, files)
        if after == before:
            return parent
        nobody = ("-c", "user.name=metaopt", "-c", "user.email=metaopt@localhost")
        known = self._ask("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")
        command = (*(() if known else nobody), "commit-tree", "-p", parent, after)
        return self._git(*command, stdin=f"{message}\n".encode(errors="replace"))

    def _copy(self, path: str, entry: Entry | None) -> Entry | None:
        """Copies a file from the run's repo to the user's."""
        if entry is None:
            return None
        repo, whole = self._record.repo, self._prefix + path
        began, committed = repo.entry(self._record.origin.tree, path), self._at_head.get(whole)
        # Where git converts a file on checkout, as core.autocrlf does, it is converted back.
        as_it_is = entry.mode == SYMLINK or (began and committed and began.sha == committed.sha)
        convert = "--no-filters" if as_it_is else f"--path={whole}"
        command = ("-c", "core.safecrlf=false", "hash-object", "-w", "--stdin", convert)
        mode = entry.mode
        if began and committed and began.mode == entry.mode:
            # Under core.fileMode = false, the modes on disk say nothing.
            mode = mode if path in self._record.source.dirty else committed.mode
        return Entry(mode, self._git(*command, stdin=repo.read(entry.sha)))

    def _tree(self, base: str, changes: Mapping[str, Entry | None]) -> str:
        """`base` with `changes` applied, which git builds in a scratch index."""
        submodules = [path for path, entry in self._at_head.items() if entry.mode == SUBMODULE]
        for name in submodules:
            if any(path.startswith(f"{name}/") for path in changes):
                raise InputError(f"An edit changes files in the submodule {name}. {OTHER_WAYS}")
        gone = [path for path, entry in changes.items() if not entry and path not in submodules]
        lines = [f"0 {'0' * len(base)}\t{path}\0" for path in gone]
        lines += [f"{e.mode:o} {e.sha}\t{path}\0" for path, e in changes.items() if e]
        plain = [word for setting in PLAIN_INDEX for word in ("-c", setting)]
        with TemporaryDirectory() as scratch:
            git: Callable[..., str] = partial(self._git, *plain, GIT_INDEX_FILE=f"{scratch}/index")
            git("read-tree", base)
            git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)))
            return git("write-tree", "--missing-ok")

    def _files_at(self, commit: str) -> dict[str, Entry]:
        lines = self._git("ls-tree", "-z", "-r", commit).split("\0")[:-1]
        rows = ((path, *row.split()) for row, path in (line.split("\t", 1) for line in lines))
        return {path: Entry(int(mode, 8), sha) for path, mode, _, sha in rows}

    def _ask(self, *args: str) -> str:
        """A command's output, which is empty when git refuses it."""
        try:
            return self._git(*args)
        except GitError:
            return ""

    def _git(self, *args: str, stdin: bytes = b"", **env: str) -> str:
        output = run_git(self.folder, *args, stdin=stdin, env=user_environment() | env)
        return os.fsdecode(output).removesuffix("\n")
