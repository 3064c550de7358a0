"""A run's git objects.

Objects are read and written in this process, with no index and no work tree, so no hook,
filter or attribute ever runs, and a new candidate costs time in proportion to its change.
"""

from __future__ import annotations

import os
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from metaopt.errors import MetaoptError
from metaopt.git.objects import Objects
from metaopt.records import Candidate

REGULAR, EXECUTABLE, SYMLINK, FOLDER = 0o100644, 0o100755, 0o120000, 0o40000
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
# A fixed author and date make a commit's id depend on its content alone, so a restart finds it.
SIGNATURE = "metaopt <metaopt@localhost> 946684800 +0000"
MOST_ENTRIES_HELD, FOLDER_OVERHEAD = 60_000, 4  # about 15 MB
TO_START = ("PATH", "LD_LIBRARY_PATH")
NO_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}  # and no HOME


class Entry(NamedTuple):
    mode: int
    sha: str


Changes = Mapping[str, Entry | None]  # by path; None deletes


def run_git(folder: Path, *args: str, **options: Any) -> bytes:
    """Git's exact bytes, in a user's repo. Variables such as a hook's GIT_DIR are ignored."""
    from git import Git  # slow to import, and reading objects does without it

    inherited = [name for name in os.environ if name.startswith("GIT_")]
    unset = [word for name in inherited for word in ("-u", name)]
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *args]
    output = Git(folder).execute(
        ["env", *unset, *command] if unset else command,
        stdout_as_string=False,
        strip_newline_in_stdout=False,
        **options,
    )
    assert isinstance(output, bytes)
    return output


class CandidateRepo:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._objects = Objects(path / "objects")
        self.files = lru_cache(maxsize=8)(self._list_files)
        self._folders: dict[str, Mapping[str, Entry]] = {}
        self._entries_held = 0

    @classmethod
    def open_for_writing(cls, path: Path) -> CandidateRepo:
        for folder in ("objects", "refs/heads"):
            (path / folder).mkdir(parents=True, exist_ok=True)
        (path / "HEAD").write_text("ref: refs/heads/best\n")
        (path / "config").write_text("[core]\n\tbare = true\n[gc]\n\tauto = 0\n")
        repo = cls(path)
        repo._objects.remove_empty()
        return repo

    def git(self, *args: str, with_exceptions: bool = True) -> bytes:
        """None of the user's settings apply, so a patch or a merge is the same everywhere."""
        done = subprocess.run(
            ["git", "--git-dir=.", *args],
            cwd=self.path,
            env={name: os.environ[name] for name in TO_START if name in os.environ} | NO_SETTINGS,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if done.returncode and with_exceptions:
            raise MetaoptError(f"git failed in {self.path}: {os.fsdecode(done.stderr).strip()}")
        return done.stdout

    def read(self, sha: str) -> bytes:
        return self._objects.read(sha)

    def blob(self, content: bytes, mode: int = REGULAR) -> Entry:
        return Entry(mode, self._objects.write(b"blob", content))

    def _list_files(self, tree: str) -> Mapping[str, Entry]:
        return {path: entry for path, entry in self.changes(EMPTY_TREE, tree).items() if entry}

    def entry(self, tree: str, path: str) -> Entry | None:
        """The file at `path`, if there is one."""
        head, _, rest = path.partition("/")
        found = self._folder(tree).get(head)
        if found and found.mode == FOLDER:
            return self.entry(found.sha, rest) if rest else None
        return None if rest else found

    def changes(self, before: str, after: str) -> dict[str, Entry | None]:
        """What turns one tree into the other."""
        old, new = self._folder(before), self._folder(after)
        found: dict[str, Entry | None] = {}
        for name in sorted({name for name, _ in old.items() ^ new.items()}):
            was, now = old.get(name), new.get(name)
            if _file(was) != _file(now):
                found[name] = _file(now)
            if _subtree(was) != _subtree(now):
                below = self.changes(_subtree(was), _subtree(now))
                found |= {f"{name}/{path}": entry for path, entry in below.items()}
        return found

    def tree(self, changes: Changes, base: str = EMPTY_TREE) -> str:
        """`base` with `changes` applied."""
        entries = dict(self._folder(base))
        below: dict[str, dict[str, Entry | None]] = defaultdict(dict)
        for path, entry in changes.items():
            head, _, rest = path.partition("/")
            if rest:
                below[head][rest] = entry
        for name, inner in below.items():
            subtree = self.tree(inner, _subtree(entries.get(name)))
            if subtree != EMPTY_TREE:
                entries[name] = Entry(FOLDER, subtree)
            elif not _file(entries.get(name)):
                entries.pop(name, None)
        for path, entry in changes.items():
            if "/" in path:
                continue
            if entry:
                entries[path] = entry
            elif _file(entries.get(path)):
                del entries[path]
        return self._objects.write(b"tree", _encode_folder(entries))

    def commit(self, tree: str, parent: Candidate | None, message: str) -> Candidate:
        lines = [f"tree {tree}", *([f"parent {parent.id}"] if parent else [])]
        lines += [f"author {SIGNATURE}", f"committer {SIGNATURE}", "", message.strip(), ""]
        body = "\n".join(lines).replace("\0", "").encode(errors="replace")
        return Candidate(self._objects.write(b"commit", body), tree)

    def lineage(self, commit: str) -> list[tuple[Candidate, str]]:
        """Each commit with its message, from the baseline down to `commit`."""
        line = []
        while commit:
            head, _, message = self.read(commit).decode().partition("\n\n")
            fields = dict(field.split(" ", 1) for field in head.splitlines())
            line.append((Candidate(commit, fields["tree"]), message))
            commit = fields.get("parent", "")
        return line[::-1]

    def branch(self, name: str, commit: str) -> None:
        (self.path / "refs/heads" / name).write_text(f"{commit}\n")

    def patch(self, before: str, after: str, prefix: str = "") -> bytes:
        """For `git apply`, in a repo that holds the files under the folder `prefix`."""
        if prefix:
            before, after = (self.tree({prefix: Entry(FOLDER, tree)}) for tree in (before, after))
        options = ("-p", "--binary", "--find-renames", "--no-ext-diff", "--no-textconv")
        return self.git("-c", "core.quotepath=false", "diff-tree", *options, before, after)

    def size(self, entry: Entry | None) -> int:
        return self._objects.size(entry.sha) if entry else 0

    def growth(self, before: str, after: str) -> int:
        """In bytes."""
        changes = self.changes(before, after).items()
        return sum(
            self.size(entry) - self.size(self.entry(before, path)) for path, entry in changes
        )

    def sync(self) -> None:
        """Call before the database refers to a new object, which must outlast a power cut."""
        self._objects.sync()

    def _folder(self, tree: str) -> Mapping[str, Entry]:
        """The cache is bounded by entries: a folder may hold thousands, and change in each edit."""
        if (entries := self._folders.get(tree)) is None:
            entries = {} if tree == EMPTY_TREE else _decode_folder(self.read(tree))
            if self._entries_held > MOST_ENTRIES_HELD:
                self._folders, self._entries_held = {}, 0
            self._folders[tree] = entries
            self._entries_held += len(entries) + FOLDER_OVERHEAD
        return entries


def _decode_folder(data: bytes) -> dict[str, Entry]:
    entries, start = {}, 0
    while start < len(data):
        end = data.index(0, start)
        mode, name = data[start:end].split(b" ", 1)
        start = end + 21
        entries[os.fsdecode(name)] = Entry(int(mode, 8), data[end + 1 : start].hex())
    return entries


def _encode_folder(entries: Mapping[str, Entry]) -> bytes:
    # Git sorts a folder as if its name ended in a slash.
    lines = {}
    for name, (mode, sha) in entries.items():
        raw = os.fsencode(name)
        lines[raw + b"/" * (mode == FOLDER)] = b"%o %s\0%s" % (mode, raw, bytes.fromhex(sha))
    return b"".join(lines[name] for name in sorted(lines))


def _file(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.mode != FOLDER else None


def _subtree(entry: Entry | None) -> str:
    return entry.sha if entry and entry.mode == FOLDER else EMPTY_TREE
