"""A candidate's files under edit. They live in git objects, so no path can lead anywhere else."""

from __future__ import annotations

import difflib
from itertools import filterfalse, islice
from pathlib import PurePosixPath

from metaopt.editing.replace import in_style_of, replace_once, rewrite
from metaopt.editing.rules import EditRules, Refused, syntax_fault
from metaopt.git import REGULAR, SYMLINK, CandidateRepo, Changes, Entry
from metaopt.git.files import decode, encode


class Workspace:
    def __init__(self, repo: CandidateRepo, rules: EditRules, parent: str) -> None:
        self.repo = repo
        self.rules = rules
        self.tree = parent

    def paths(self) -> list[str]:
        return list(self.repo.files(self.tree))

    def editable(self, most: int) -> list[str]:
        return list(islice(filterfalse(self.rules.why_not, self.paths()), most))

    def read(self, path: str) -> str:
        entry = self._existing(path)
        content = self.repo.read(entry.sha)
        if entry.mode == SYMLINK or b"\0" in content:
            raise Refused(f"{path} is a link or a binary file, not text.")
        return decode(content)

    def replace(self, path: str, old: str, new: str) -> str:
        return self._save(path, replace_once(self.read(path), old, new))

    def append(self, path: str, text: str) -> str:
        before = self.read(path)
        gap = "\n" if before and not before.endswith("\n") else ""
        return self._save(path, before + in_style_of(before, f"{gap}{text.rstrip()}\n"))

    def write(self, path: str, text: str, create: bool = False) -> str:
        """A new file must be asked for, so that a mistaken path leaves no stray one."""
        is_new = create and not self.repo.entry(self.tree, path)
        return self._save(path, rewrite("" if is_new else self.read(path), text))

    def move(self, path: str, destination: str) -> str:
        entry = self._existing(path)
        if self.repo.entry(self.tree, destination):
            raise Refused(f"{destination} already exists.")
        self.apply({path: None, destination: entry})
        return f"Moved {path} to {destination}."

    def delete(self, path: str) -> str:
        self._existing(path)
        self.apply({path: None})
        return f"Deleted {path}."

    def _save(self, path: str, text: str) -> str:
        self.rules.check_path(path)
        try:
            content = encode(text)
        except UnicodeError:
            raise Refused("The text holds characters that are not valid Unicode.") from None
        before = self.repo.entry(self.tree, path)
        self.apply({path: self.repo.blob(content, before.mode if before else REGULAR)})
        fault = syntax_fault(path, content)
        return f"Saved {path}, but it has a syntax error: {fault}" if fault else f"Saved {path}."

    def apply(self, changes: Changes) -> None:
        for path in changes:
            self.rules.check_path(path)
        tree = self.repo.tree(changes, self.tree)
        clash = {path for path, entry in changes.items() if self.repo.entry(tree, path) != entry}
        if clash := clash | (self.repo.changes(self.tree, tree).keys() - changes.keys()):
            raise Refused(f"A file and a folder cannot share a name: see {min(clash)}.")
        self.tree = tree

    def _existing(self, path: str) -> Entry:
        if entry := self.repo.entry(self.tree, path):
            return entry
        paths = self.paths()
        near = [other for other in paths if PurePosixPath(other).name == PurePosixPath(path).name]
        near = near[:3] or difflib.get_close_matches(path, paths, n=3)
        guess = f" Did you mean {' or '.join(near)}?" if near else ""
        raise Refused(f"There is no file {path}.{guess}")
