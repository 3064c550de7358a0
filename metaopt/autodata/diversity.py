"""Duplicates and variety over a whole set, in memory that does not grow with it."""

from __future__ import annotations

from bisect import insort
from collections import Counter
from itertools import combinations
from statistics import fmean
from typing import Any

from metaopt.autodata.example import Example
from metaopt.digests import digest
from metaopt.duplicates import NearDuplicates, set_of_phrases
from metaopt.store.scratch import DiskCounter
from metaopt.words import phrases, words

THRESHOLD = 8 / 9  # of each problem's phrases, which is 80% of the phrases that either has
SAMPLE = 200  # questions, whose pairs give the word overlap
OPENING_WORDS = 3


class Diversity:
    def __init__(self) -> None:
        self._problems = NearDuplicates(tokenize=set_of_phrases, threshold=THRESHOLD)
        self._repeats = Counter({"exact_duplicates": 0, "near_duplicates": 0})
        self._phrases, self._openings = DiskCounter(), DiskCounter()
        self._sample: list[tuple[str, list[str]]] = []  # the questions with the least digests

    def admit(self, example: Example) -> bool:
        """Add an example, or return False if its problem repeats an earlier one."""
        if match := self._problems.match(example.problem):
            self._repeats["exact_duplicates" if match.similarity == 1 else "near_duplicates"] += 1
            return False
        self._problems.add(example.problem)
        asked = words(example.question)
        self._phrases.update(phrases(asked, 3) or [" ".join(asked)])
        self._openings.update([" ".join(asked[:OPENING_WORDS])])
        insort(self._sample, (digest(example.problem), asked))
        del self._sample[SAMPLE:]
        return True

    def figures(self) -> dict[str, Any]:
        kept = self._openings.total()
        sample = [set(asked) for _, asked in self._sample]
        shared = [len(a & b) / (len(a | b) or 1) for a, b in combinations(sample, 2)]
        return {
            **self._repeats,
            "distinct_phrases": len(self._phrases) / self._phrases.total() if kept else None,
            "word_overlap": fmean(shared) if shared else None,
            "openings": {opening: uses / kept for opening, uses in self._openings.most_common(3)},
        }
