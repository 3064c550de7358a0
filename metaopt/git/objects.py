"""Git's loose objects, read and written in this process.

Paths here are plain strings: building a `Path` costs more than reading a small object.
"""
# ruff: noqa: PTH105, PTH123

from __future__ import annotations

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from isal import isal_zlib

MOST_SYNCED_SINGLY = 500
REMEMBERED = 20_000  # objects known to be on the disk


class Objects:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._unsynced: set[str] = set()
        self._synced: set[str] = set()
        self.size = lru_cache(maxsize=4096)(self._read_size)

    def read(self, sha: str) -> bytes:
        return isal_zlib.decompress(self._packed(sha)).partition(b"\0")[2]

    def write(self, kind: bytes, content: bytes) -> str:
        whole = b"%s %d\0%s" % (kind, len(content), content)
        sha = hashlib.sha1(whole).hexdigest()
        if sha in self._synced or sha in self._unsynced:
            return sha
        if not os.access(file := self._file_of(sha), os.F_OK):
            self._put(file, isal_zlib.compress(whole, 1))
        self._unsynced.add(sha)  # one that was there may be a killed process's
        return sha

    def sync(self) -> None:
        files = list(map(self._file_of, self._unsynced))
        if len(files) > MOST_SYNCED_SINGLY:
            os.sync()
        elif files:
            for path in (*files, *{file.rpartition("/")[0] for file in files}, self._folder):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        if len(self._synced) > REMEMBERED:
            self._synced.clear()
        self._synced |= self._unsynced
        self._unsynced.clear()

    def remove_empty(self) -> None:
        """A power cut can leave an empty object, which would pass for the whole one."""
        for folder in Path(self._folder).glob("??"):
            for found in list(os.scandir(folder)):
                if not found.stat().st_size:
                    Path(found).unlink()

    def _file_of(self, sha: str) -> str:
        return f"{self._folder}/{sha[:2]}/{sha[2:]}"

    def _packed(self, sha: str) -> bytes:
        with open(self._file_of(sha), "rb", buffering=0) as file:
            return file.readall()

    def _read_size(self, sha: str) -> int:
        head = isal_zlib.decompressobj().decompress(self._packed(sha), 32)
        return int(head.partition(b"\0")[0].split()[1])

    def _put(self, file: str, content: bytes) -> None:
        """A reader, or the next process after a kill, never finds a part of it."""
        folder = file.rpartition("/")[0]
        if not os.access(folder, os.F_OK):
            Path(folder).mkdir(exist_ok=True)
        with open(draft := f"{folder}/tmp_obj_{os.getpid()}", "wb") as stream:
            stream.write(content)
        os.replace(draft, file)
