"""A corpus, read once into a temporary file, so that a fault shows before anything is spent."""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from metaopt.digests import text_digest
from metaopt.records import Task


class StoredDocument(NamedTuple):
    key: str  # of its text, so that a renamed or moved document is not paid for again
    name: str
    packed: bytes

    @property
    def text(self) -> str:
        return zlib.decompress(self.packed).decode()


class CorpusSnapshot:
    def __init__(self, documents: Iterable[Task]) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE documents (key TEXT UNIQUE, name TEXT, packed BLOB)")
        self.count = self.repeated = 0
        for document in documents:
            key = text_digest(document.input, 12)
            row = (key, document.id, zlib.compress(document.input.encode(), 1))
            if self._db.execute("INSERT OR IGNORE INTO documents VALUES (?,?,?)", row).rowcount:
                self.count += 1
            else:
                self.repeated += 1

    def __iter__(self) -> Iterator[StoredDocument]:
        return map(StoredDocument._make, self._db.execute("SELECT * FROM documents ORDER BY rowid"))

    def close(self) -> None:
        self._db.close()
