"""A run's git objects.

Objects are read and written in this process, with no index and no work tree, so no hook,
filter or attribute ever runs, and a new candidate costs time in proportion to its change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from metaopt.git.command import bare_environment, run_git
from metaopt.records import Candidate

if TYPE_CHECKING:
    from metaopt.git.objects import ObjectDatabase

REGULAR, EXECUTABLE, SYMLINK, FOLDER = 0o100644, 0o100755, 0o120000, 0o40000
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
MOST_ENTRIES_HELD, FOLDER_OVERHEAD = 60_000, 4  # The cache of folders then takes about 15 MB.
DIFFS_HELD = 256  # Every round shows its editor the diffs of the same recent attempts.
COMMIT_REFS = "refs/candidates"  # Every commit has a ref here, so that `git gc` keeps it.
# Repositories from before commits had refs lack this mark.
HAS_REFS = "[metaopt]\n\trefs = true\n"
CONFIG = "[core]\n\trepositoryformatversion = 1\n\tbare = true\n[gc]\n\tauto = 0\n" + HAS_REFS
# A live run holds trees that are in no commit yet. Under this setting git deletes no object.
WHILE_WRITING = "[extensions]\n\tpreciousObjects = true\n"


class Entry(NamedTuple):
    mode: int
    sha: str


Changes = Mapping[str, Entry | None]  # by path; None deletes


class CandidateRepo:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = lru_cache(maxsize=8)(self._list_files)
        self.size = lru_cache(maxsize=4096)(self._read_size)
        self._diff = lru_cache(maxsize=DIFFS_HELD)(self._run_diff)
        self._folders: dict[str, Mapping[str, Entry]] = {}
        self._entries_held = 0
        self._is_writing = False

    @classmethod
    def open_for_writing(cls, path: Path) -> CandidateRepo:
        """Creates the repository or repairs it. Until `close`, `git gc` deletes nothing in it."""
        repo, config = cls(path), path / "config"
        for folder in ("objects", "refs/heads", COMMIT_REFS):
            (path / folder).mkdir(parents=True, exist_ok=True)
        if not (path / "HEAD").exists():
            repo._replace_file("HEAD", "ref: refs/heads/best\n")
        repo._remove_leftovers()
        if config.exists() and HAS_REFS not in config.read_text():
            repo._add_missing_refs()
        repo._replace_file("config", CONFIG + WHILE_WRITING)
        repo._is_writing = True
        return repo

    def close(self) -> None:
        if self._is_writing:
            self._is_writing = False
            with suppress(OSError):  # A run that was refused is gone, and a disk may be full.
                self._replace_file("config", CONFIG)
        if "_objects" in vars(self):
            self._objects.close()

    def git(self, *args: str, with_exceptions: bool = True) -> bytes:
        """Runs git here, with none of the user's settings."""
        command, env = ("--git-dir=.", *args), bare_environment()
        return run_git(self.path, *command, env=env, with_exceptions=with_exceptions)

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
        """The changes that turn one tree into the other."""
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
        tree = self._objects.write_tree((name, *entry) for name, entry in entries.items())
        self._remember(tree, entries)
        return tree

    def commit(self, tree: str, parent: Candidate | None, message: str) -> Candidate:
        text = message.strip().replace("\0", "").encode(errors="replace").decode()
        commit = self._objects.write_commit(tree, [parent.id] if parent else [], f"{text}\n")
        self._objects.write_ref(f"{COMMIT_REFS}/{commit}", commit)
        return Candidate(commit, tree)

    def lineage(self, commit: str) -> list[tuple[Candidate, str]]:
        """Each commit with its message, from the baseline down to `commit`."""
        line = [self._objects.read_commit(commit)]
        while line[-1].parents:
            line.append(line[-1].parents[0])
        return [(Candidate(c.hexsha, c.tree.hexsha), str(c.message)) for c in reversed(line)]

    def unpack(self, pack: bytes) -> None:
        """Take in another repository's objects. Git refuses any that is malformed or incomplete."""
        synced = ("-c", "core.fsync=loose-object")  # `sync` knows only what this process wrote.
        command = ("--git-dir=.", *synced, "unpack-objects", "-q", "--strict")
        run_git(self.path, *command, stdin=pack, env=bare_environment())

    def branch(self, name: str, commit: str) -> None:
        self._objects.write_ref(f"refs/heads/{name}", commit)

    def patch(self, before: str, after: str, prefix: str = "") -> bytes:
        """A patch for `git apply`, in a repo that holds the files under the folder `prefix`."""
        if prefix:
            before, after = (self.tree({prefix: Entry(FOLDER, tree)}) for tree in (before, after))
        return self._diff(before, after)

    def _run_diff(self, before: str, after: str) -> bytes:
        options = ("-p", "--binary", "--find-renames", "--no-ext-diff", "--no-textconv")
        return self.git("-c", "core.quotepath=false", "diff-tree", *options, before, after)

    def _read_size(self, entry: Entry | None) -> int:
        return self._objects.read_size(entry.sha) if entry else 0

    def growth(self, before: str, after: str) -> int:
        """How many bytes larger `after` is than `before`."""
        changes = self.changes(before, after).items()
        return sum(
            self.size(entry) - self.size(self.entry(before, path)) for path, entry in changes
        )

    def sync(self) -> None:
        """Call before the database refers to a new object, which must outlast a power cut."""
        self._objects.sync()

    @cached_property
    def _objects(self) -> ObjectDatabase:
        # GitPython is slow to import, and some commands read no object.
        from metaopt.git.objects import ObjectDatabase

        return ObjectDatabase(self.path)

    def _folder(self, tree: str) -> Mapping[str, Entry]:
        if (entries := self._folders.get(tree)) is None:
            rows = [] if tree == EMPTY_TREE else self._objects.read_tree(tree)
            entries = {name: Entry(mode, sha) for name, mode, sha in rows}
            self._remember(tree, entries)
        return entries

    def _remember(self, tree: str, entries: Mapping[str, Entry]) -> None:
        """The cache is bounded by entries: a folder may hold thousands, and change in each edit."""
        if self._entries_held > MOST_ENTRIES_HELD:
            self._folders, self._entries_held = {}, 0
        self._folders[tree] = entries
        self._entries_held += len(entries) + FOLDER_OVERHEAD

    def _replace_file(self, name: str, text: str) -> None:
        draft = self.path / f"{name}.new"
        draft.write_text(text)
        draft.replace(self.path / name)

    def _remove_leftovers(self) -> None:
        """A kill leaves locks, and a power cut leaves empty files that would pass for whole."""
        for file in (*self.path.glob("objects/??/*"), *self.path.glob("refs/*/*")):
            with suppress(FileNotFoundError):  # Git has packed it meanwhile.
                if file.suffix == ".lock" or (file.is_file() and not file.stat().st_size):
                    file.unlink()

    def _add_missing_refs(self) -> None:
        listed = self.git("cat-file", "--batch-all-objects", "--batch-check").decode()
        for sha, kind, *_ in map(str.split, listed.splitlines()):
            if kind == "commit":
                self._objects.write_ref(f"{COMMIT_REFS}/{sha}", sha)
        self.sync()


def _file(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.mode != FOLDER else None


def _subtree(entry: Entry | None) -> str:
    return entry.sha if entry and entry.mode == FOLDER else EMPTY_TREE
