"""Collections in a temporary file, so that memory does not grow with them."""

from __future__ import annotations

import json
import sqlite3
import weakref
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from metaopt.digests import text_digest
from metaopt.records import Task


class DiskCounter:
    """Counts of strings, like `collections.Counter`."""

    def __init__(self) -> None:
        self._db = _temporary(self, "CREATE TABLE counts (key TEXT PRIMARY KEY, n) WITHOUT ROWID")

    def update(self, keys: Iterable[str]) -> None:
        count = "INSERT INTO counts VALUES (?, 1) ON CONFLICT (key) DO UPDATE SET n = n + 1"
        self._db.executemany(count, ((key,) for key in keys))

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM counts").fetchone()[0])

    def total(self) -> int:
        return int(self._db.execute("SELECT total(n) FROM counts").fetchone()[0])

    def most_common(self, n: int) -> list[tuple[str, int]]:
        return list(self._db.execute("SELECT * FROM counts ORDER BY n DESC, key LIMIT ?", (n,)))


class TokenIndex:
    """Sequences of 32-bit tokens, numbered from 0 and found by the tokens that they hold."""

    def __init__(self) -> None:
        self._size = 0
        self._db = _temporary(
            self,
            """CREATE TABLE sequences (id INTEGER PRIMARY KEY, tokens BLOB);
            CREATE TABLE uses (token INTEGER, id INTEGER, PRIMARY KEY (token, id)) WITHOUT ROWID""",
        )

    def add(self, tokens: Sequence[int]) -> None:
        self._db.execute("INSERT INTO sequences VALUES (?, ?)", (self._size, array("I", tokens)))
        uses = "INSERT INTO uses SELECT DISTINCT value, ? FROM json_each(?)"
        self._db.execute(uses, (self._size, json.dumps(tokens)))
        self._size += 1

    def holding(self, tokens: Sequence[int], rarest: int) -> Iterator[tuple[int, Sequence[int]]]:
        """The numbered sequences that hold any of the `rarest` rarest of these tokens.

        A token counts as rarer the later it was first seen, which takes no counting.
        """
        found = self._db.execute(
            """SELECT * FROM sequences WHERE id IN (SELECT id FROM uses WHERE token IN (
                SELECT value FROM json_each(?)
                ORDER BY (SELECT min(id) FROM uses WHERE token = value) DESC NULLS FIRST LIMIT ?
            ))""",
            (json.dumps(list(set(tokens))), rarest),
        )
        return ((number, array("I", packed)) for number, packed in found)


class StoredDocument(NamedTuple):
    key: str  # of its text, so that a renamed or moved document is not paid for again
    name: str
    packed: bytes

    @property
    def text(self) -> str:
        return zlib.decompress(self.packed).decode()


class CorpusSnapshot:
    """Documents in their order. One with the text of an earlier one is left out."""

    def __init__(self, documents: Iterable[Task]) -> None:
        self._db = _temporary(self, "CREATE TABLE documents (key TEXT UNIQUE, name, packed)")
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


def _temporary(owner: object, tables: str) -> sqlite3.Connection:
    """A database that SQLite deletes when its owner goes."""
    db = sqlite3.connect("", check_same_thread=False)
    db.executescript(tables)
    weakref.finalize(owner, db.close)
    return db
