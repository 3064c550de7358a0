"""Duplicates and variety over a whole set, in memory that does not grow with it."""

from __future__ import annotations

import re
from bisect import insort
from collections import Counter
from functools import lru_cache
from itertools import combinations
from statistics import fmean
from typing import Any

from metaopt.autodata.example import Example, example_in
from metaopt.autodata.settings import Mode
from metaopt.digests import digest
from metaopt.duplicates import Match, NearDuplicates, set_of_phrases
from metaopt.records import Split
from metaopt.store import Store
from metaopt.store.scratch import DiskCounter
from metaopt.words import phrases, words

THRESHOLD = 8 / 9  # of each problem's phrases, which is 80% of the phrases that either has
SAMPLE = 200  # questions, whose pairs give the word overlap
OPENING_WORDS = 3
OPEN_BATCHES = 32  # Each holds two temporary files. An older one is read from the store again.
TELLING_WORDS = 8  # A shorter question, such as "How many are left?", recurs by chance.
NUMBER = re.compile(r"\b\d+(?:[.,]\d+)*\b")


class Distinct:
    """Examples of which none repeats another."""

    def __init__(self) -> None:
        self._problems = NearDuplicates(tokenize=_phrases_of_any_numbers, threshold=THRESHOLD)
        self._questions = NearDuplicates(tokenize=set_of_phrases, threshold=THRESHOLD)

    def admit(self, example: Example) -> Match | None:
        """Add an example, unless it repeats an earlier one, which is then returned.

        Neither other numbers nor another context around the same question and answer make it new.
        """
        asked = f"{example.question}\n{example.reference}"
        is_telling = len(words(asked)) >= TELLING_WORDS
        match = self._problems.match(example.problem)
        if not match and is_telling:
            match = self._questions.match(asked)
        if not match:
            self._problems.add(example.problem)
            self._questions.add(asked)
        return match


def _phrases_of_any_numbers(text: str) -> list[int]:
    return set_of_phrases(NUMBER.sub("0", text))


class AcceptedExamples:
    """The examples that each candidate has had accepted, by split and trial.

    Trials are kept apart, or a parent's longer history would hold more repeats than its mutant's.
    """

    def __init__(self, mode: Mode, store: Store | None = None) -> None:
        self._mode, self._store = mode, store
        self._batch = lru_cache(OPEN_BATCHES)(self._read_batch)

    def admit(self, example: Example, task: str, split: Split, tree: str, trial: str) -> bool:
        """Add an example, or return False if it repeats that of another task."""
        distinct, tasks = self._batch(split, tree, trial)
        if match := distinct.admit(example):
            return tasks[match.position] == task  # One rollout may be graded twice.
        tasks.append(task)
        return True

    def _read_batch(self, split: Split, tree: str, trial: str) -> tuple[Distinct, list[str]]:
        distinct, tasks = Distinct(), []
        for done in (
            self._store.rollouts(tree=tree, split=split, passed=True) if self._store else ()
        ):
            if done.trial == trial and not distinct.admit(example_in(done.answers[0], self._mode)):
                tasks.append(done.task)
        return distinct, tasks


class Diversity:
    def __init__(self) -> None:
        self._kept = Distinct()
        self._repeats = Counter({"exact_duplicates": 0, "near_duplicates": 0})
        self._phrases, self._openings = DiskCounter(), DiskCounter()
        self._sample: list[tuple[str, list[str]]] = []  # the questions with the least digests

    def admit(self, example: Example) -> bool:
        """Add an example, or return False if it repeats an earlier one."""
        if match := self._kept.admit(example):
            self._repeats["exact_duplicates" if match.similarity == 1 else "near_duplicates"] += 1
            return False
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
