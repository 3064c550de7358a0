"""A bare repository's objects and refs, through GitPython.

Loose objects are read and written in this process. Those that `git gc` has packed are read by git.
"""

from __future__ import annotations

import errno
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from stat import S_ISDIR
from typing import Any

from git import Actor, Commit, Git, GitConfigParser, Repo, SymbolicReference, Tree
from git.objects.fun import tree_entries_from_data, tree_to_stream
from gitdb import IStream, LooseObjectDB, OStream  # type: ignore[import-untyped]
from gitdb.exc import BadObject  # type: ignore[import-untyped]

from metaopt.git.command import GitError

# A fixed author and date make a commit's id depend on its content alone, so a restart finds it.
AUTHOR, DATE = Actor("metaopt", "metaopt@localhost"), "946684800 +0000"
MOST_SYNCED_SINGLY = 500  # For more files than this, one sync of the whole disk is quicker.
SMALL_OBJECT = 2**15  # Bytes, which holds the cache of written objects to 16 MB.
REF_LOCK_SECONDS = 5.0  # `git gc` locks a ref for a moment while it packs it.

# The whole process shares one `git cat-file`, which serves one thread at a time.
_pack_lock = threading.Lock()


class ObjectDatabase(LooseObjectDB):  # type: ignore[misc]
    """Any thread may read. Only one may write."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path / "objects"))
        self._path = path
        self._unsynced: set[str] = set()
        self._write_once = lru_cache(maxsize=512)(self._write)
        self._repo = _BareRepo(path, expand_vars=False)
        self._repo.odb = self

    def stream(self, sha: bytes) -> Any:
        try:
            return super().stream(sha)
        except BadObject:
            kind, content = _read_packed(self._path, sha.hex())
            return OStream(sha, kind, len(content), BytesIO(content))

    def store(self, stream: Any) -> Any:
        try:
            super().store(stream)
        except OSError as error:  # gitdb gives no errno for a write that a full disk cut short.
            raise error if error.errno else OSError(errno.ENOSPC, str(error)) from None
        self._unsynced.add(self.db_path(self.object_path(stream.binsha.hex())))
        return stream

    def read(self, sha: str) -> bytes:
        return bytes(self.stream(bytes.fromhex(sha)).read())

    def read_size(self, sha: str) -> int:
        return int(self.stream(bytes.fromhex(sha)).size)

    def write(self, kind: bytes, content: bytes) -> str:
        """A search builds the same small objects again and again, so those are remembered."""
        return (self._write_once if len(content) < SMALL_OBJECT else self._write)(kind, content)

    def _write(self, kind: bytes, content: bytes) -> str:
        return str(self.store(IStream(kind, len(content), BytesIO(content))).binsha.hex())

    def read_tree(self, sha: str) -> list[tuple[str, int, str]]:
        """Each entry's name, mode and id."""
        return [(name, mode, s.hex()) for s, mode, name in tree_entries_from_data(self.read(sha))]

    def write_tree(self, entries: Iterable[tuple[str, int, str]]) -> str:
        rows: list[Any] = [(bytes.fromhex(s), mode, os.fsencode(name)) for name, mode, s in entries]
        # Git sorts a folder as if its name ended in a slash.
        rows.sort(key=lambda row: row[2] + b"/" if S_ISDIR(row[1]) else row[2])
        content = BytesIO()
        try:
            tree_to_stream(rows, content.write)
        except ValueError as error:
            raise GitError(f"Git cannot hold a file of this name. {error}") from None
        return self.write(b"tree", content.getvalue())

    def read_commit(self, sha: str) -> Commit:
        return Commit(self._repo, bytes.fromhex(sha))

    def write_commit(self, tree: str, parents: list[str], message: str) -> str:
        return Commit.create_from_tree(
            self._repo,
            Tree(self._repo, bytes.fromhex(tree), path=""),
            message,
            [self.read_commit(parent) for parent in parents],
            author=AUTHOR,
            committer=AUTHOR,
            author_date=DATE,
            commit_date=DATE,
        ).hexsha

    def write_ref(self, name: str, commit: str) -> None:
        deadline = time.monotonic() + REF_LOCK_SECONDS
        while (self._path / f"{name}.lock").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        SymbolicReference(self._repo, name).set_reference(self.read_commit(commit))
        self._unsynced.add(f"{self._path}/{name}")

    def sync(self) -> None:
        files, self._unsynced = self._unsynced, set()
        if len(files) > MOST_SYNCED_SINGLY:
            os.sync()
        elif files:
            for path in (*files, *{file.rpartition("/")[0] for file in files}, self.root_path()):
                with suppress(FileNotFoundError):  # Git has packed it meanwhile.
                    descriptor = os.open(path, os.O_RDONLY)
                    try:
                        os.fsync(descriptor)
                    finally:
                        os.close(descriptor)

    def close(self) -> None:
        with _pack_lock:
            _pack_reader.cache_clear()


class _BareRepo(Repo):
    """A repository that neither the user's settings nor a hook's variables can redirect."""

    def config_reader(self, config_level: object = None) -> GitConfigParser:
        return GitConfigParser([])

    @property
    def common_dir(self) -> str:
        return str(self.git_dir)


@lru_cache(maxsize=1)
def _pack_reader(path: Path) -> Git:
    """GitPython ends the reader's process when the cache drops it."""
    git, folder = Git(path), str(path.absolute())
    git.update_environment(
        GIT_DIR=folder, GIT_COMMON_DIR=folder, GIT_OBJECT_DIRECTORY=f"{folder}/objects"
    )
    return git


def _read_packed(path: Path, sha: str) -> tuple[str, bytes]:
    """An object's kind and content. A second try replaces a reader that Ctrl-C has ended."""
    with _pack_lock:
        for _ in range(2):
            try:
                _, kind, _, content = _pack_reader(path).get_object_data(sha)
                return kind, content
            except BaseException as error:
                _pack_reader.cache_clear()  # It may be halfway through a reply.
                if not isinstance(error, ValueError | OSError):
                    raise
    raise GitError(f"The object {sha} is missing from {path}.")
