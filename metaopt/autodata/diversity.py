"""Duplicates and variety over a whole set. The index is on disk, so memory does not grow."""

from __future__ import annotations

import sqlite3
import zlib
from collections import Counter
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metaopt.autodata.example import Example
from metaopt.words import phrases, words

ALIKE = 0.8  # the share of their three-word phrases that two near-duplicates have in common
BANDS, BAND_SIZE = 24, 5  # of MinHash: a pair at ALIKE shares a band 9,999 times in 10,000
NEIGHBOURS, COMPARED = 20, 8  # from each band, and in all; templated sets stay linear
SAMPLE, OPENING_WORDS = 200, 3

_MIXERS = np.random.default_rng(0).integers(2**63, size=(2, BANDS * BAND_SIZE, 1), dtype=np.uint64)
Hashes = NDArray[np.uint32]


class Diversity:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # a temporary file
        self._db.executescript(
            """CREATE TABLE kept (id INTEGER PRIMARY KEY, lot INTEGER, hashes BLOB, question TEXT,
                opening TEXT);
            CREATE TABLE bands (band INTEGER, id INTEGER, PRIMARY KEY (band, id)) WITHOUT ROWID;
            CREATE TABLE phrases (hash INTEGER PRIMARY KEY);"""
        )
        self._repeats = Counter({"exact_duplicates": 0, "near_duplicates": 0})
        self._phrases = 0

    def close(self) -> None:
        self._db.close()

    def admit(self, example: Example) -> bool:
        """Add an example, or return False if its problem repeats an earlier one."""
        hashes = np.unique(_hashed(words(example.problem) or [example.problem]))
        bands = _bands(hashes)
        likeness = max((_likeness(hashes, other) for other in self._neighbours(bands)), default=0)
        if likeness >= ALIKE:
            self._repeats["exact_duplicates" if likeness == 1 else "near_duplicates"] += 1
            return False
        asked = words(example.question)
        row = (bands[0], hashes.tobytes(), " ".join(asked), " ".join(asked[:OPENING_WORDS]))
        number = self._db.execute("INSERT INTO kept VALUES (NULL,?,?,?,?)", row).lastrowid
        self._db.executemany("REPLACE INTO bands VALUES (?,?)", [(b, number) for b in bands])
        used = _hashed(asked).tolist()
        self._db.executemany("REPLACE INTO phrases VALUES (?)", [(h,) for h in used])
        self._phrases += len(used)
        return True

    def figures(self) -> dict[str, Any]:
        kept, distinct = (
            self._db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in ("kept", "phrases")
        )
        chosen = self._db.execute("SELECT question FROM kept ORDER BY lot LIMIT ?", (SAMPLE,))
        sample = [set(question.split()) for (question,) in chosen]
        shared = [len(a & b) / (len(a | b) or 1) for a, b in combinations(sample, 2)]
        openings = self._db.execute(
            "SELECT opening, count(*) FROM kept GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3"
        )
        return {
            **self._repeats,
            "distinct_phrases": distinct / self._phrases if kept else None,
            "word_overlap": fmean(shared) if shared else None,
            "openings": {opening: uses / kept for opening, uses in openings},
        }

    def _neighbours(self, bands: list[int]) -> list[Hashes]:
        in_band = f"SELECT id FROM bands WHERE band = ? ORDER BY id DESC LIMIT {NEIGHBOURS}"
        met = Counter(row for band in bands for row in self._db.execute(in_band, (band,)))
        stored = "SELECT hashes FROM kept WHERE id = ?"
        return [
            np.frombuffer(self._db.execute(stored, row).fetchone()[0], np.uint32)
            for row, _ in met.most_common(COMPARED)
        ]


def _hashed(tokens: list[str]) -> Hashes:
    runs = phrases(tokens, 3) or [" ".join(tokens)]
    return np.array([zlib.crc32(run.encode()) for run in runs], np.uint32)


def _bands(hashes: Hashes) -> list[int]:
    least = ((_MIXERS[0] | np.uint64(1)) * hashes + _MIXERS[1]).min(axis=1)
    return [zlib.crc32(band.tobytes()) for band in least.reshape(BANDS, BAND_SIZE)]


def _likeness(one: Hashes, other: Hashes) -> float:
    shared = len(np.intersect1d(one, other, assume_unique=True))
    return shared / (len(one) + len(other) - shared)
