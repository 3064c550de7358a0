"""A run's git objects.

Objects are read and written in this process, with no index and no work tree, so no hook,
filter or attribute ever runs, and a new candidate costs time in proportion to its change.
"""

from __future__ import annotations

import hashlib
import os
import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from metaopt.records import Candidate

REGULAR, EXECUTABLE, SYMLINK, FOLDER = 0o100644, 0o100755, 0o120000, 0o40000
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
# A fixed author and date make a commit's id depend on its content alone, so a restart finds it.
SIGNATURE = "metaopt <metaopt@localhost> 946684800 +0000"


class Entry(NamedTuple):
    mode: int
    sha: str


Changes = Mapping[str, Entry | None]  # by path; None deletes


def run_git(folder: Path, *args: str, **options: Any) -> bytes:
    """Git's exact bytes. Variables such as GIT_DIR, set by a calling hook, are ignored."""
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


class Vault:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._unsynced: set[str] = set()
        self.files = lru_cache(maxsize=8)(self._list_files)
        self._folder = lru_cache(maxsize=4096)(self._read_folder)

    @classmethod
    def open_for_writing(cls, path: Path) -> Vault:
        for folder in ("objects", "refs/heads"):
            (path / folder).mkdir(parents=True, exist_ok=True)
        (path / "HEAD").write_text("ref: refs/heads/best\n")
        (path / "config").write_text("[core]\n\tbare = true\n[gc]\n\tauto = 0\n")
        # A power cut can leave an empty object, which would pass for the whole one.
        for loose in path.glob("objects/??/*"):
            if not loose.stat().st_size:
                loose.unlink()
        return cls(path)

    def git(self, *args: str, **options: Any) -> bytes:
        return run_git(self.path, "--git-dir=.", *args, **options)

    def read(self, sha: str) -> bytes:
        return zlib.decompress(self._file_of(sha).read_bytes()).partition(b"\0")[2]

    def blob(self, content: bytes, mode: int = REGULAR) -> Entry:
        return Entry(mode, self._write(b"blob", content))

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
        for name in sorted(old.keys() | new.keys()):
            was, now = old.get(name), new.get(name)
            if was == now:
                continue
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
        return self._write(b"tree", _encode_folder(entries))

    def commit(self, tree: str, parent: Candidate | None, message: str) -> Candidate:
        lines = [f"tree {tree}", *([f"parent {parent.id}"] if parent else [])]
        lines += [f"author {SIGNATURE}", f"committer {SIGNATURE}", "", message.strip(), ""]
        body = "\n".join(lines).replace("\0", "").encode(errors="replace")
        return Candidate(self._write(b"commit", body), tree)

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
        return len(self.read(entry.sha)) if entry else 0

    def growth(self, before: str, after: str) -> int:
        """In bytes."""
        changes = self.changes(before, after).items()
        return sum(
            self.size(entry) - self.size(self.entry(before, path)) for path, entry in changes
        )

    def sync(self) -> None:
        """Call before the database refers to a new object, which must outlast a power cut."""
        files = list(map(self._file_of, self._unsynced))
        self._unsynced.clear()
        if len(files) > 500:
            return os.sync()
        for path in (*files, *{file.parent for file in files}):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        return None

    def _file_of(self, sha: str) -> Path:
        return self.path / f"objects/{sha[:2]}/{sha[2:]}"

    def _write(self, kind: bytes, content: bytes) -> str:
        whole = b"%s %d\0%s" % (kind, len(content), content)
        sha = hashlib.sha1(whole).hexdigest()
        if not (file := self._file_of(sha)).exists():
            file.parent.mkdir(exist_ok=True)
            draft = file.with_name(f"tmp_obj_{os.getpid()}")
            draft.write_bytes(zlib.compress(whole, 1))
            draft.replace(file)
        self._unsynced.add(sha)
        return sha

    def _read_folder(self, tree: str) -> Mapping[str, Entry]:
        data = b"" if tree == EMPTY_TREE else self.read(tree)
        entries, start = {}, 0
        while start < len(data):
            end = data.index(0, start)
            mode, name = data[start:end].split(b" ", 1)
            start = end + 21
            entries[os.fsdecode(name)] = Entry(int(mode, 8), data[end + 1 : start].hex())
        return entries


def _encode_folder(entries: Mapping[str, Entry]) -> bytes:
    # Git sorts a folder as if its name ended in a slash.
    names = sorted(entries, key=lambda n: os.fsencode(n) + b"/" * (entries[n].mode == FOLDER))
    return b"".join(
        b"%o %s\0%s" % (entries[n].mode, os.fsencode(n), bytes.fromhex(entries[n].sha))
        for n in names
    )


def _file(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.mode != FOLDER else None


def _subtree(entry: Entry | None) -> str:
    return entry.sha if entry and entry.mode == FOLDER else EMPTY_TREE
