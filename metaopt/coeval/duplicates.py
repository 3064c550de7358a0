"""Near-duplicates among texts."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from rapidfuzz import process
from rapidfuzz.distance import Indel

from metaopt.words import words

ALIKE = 0.85  # the share of their words that two near-duplicates have in common, in order
UNKNOWN = "\0"


class Vocabulary:
    """Spells each word as one character, so that fast string routines compare words."""

    def __init__(self) -> None:
        self._letters: dict[str, str] = {}

    def learn(self, text: str) -> str:
        letters, found = self._letters, words(text) or [text]
        return "".join(letters.setdefault(w, chr(len(letters) % sys.maxunicode + 1)) for w in found)

    def spell(self, text: str) -> str:
        return "".join([self._letters.get(word, UNKNOWN) for word in words(text) or [text]])


class NearDuplicates:
    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._vocabulary = Vocabulary()
        self._texts = [self._vocabulary.learn(text) for text in texts]

    def add(self, text: str) -> None:
        self._texts.append(self._vocabulary.learn(text))

    def match(self, text: str) -> int | None:
        """The position of the added text that this one nearly repeats, if there is one."""
        spelled = self._vocabulary.spell(text)
        if spelled.count(UNKNOWN) > 2 * (1 - ALIKE) * len(spelled):
            return None
        scorer = Indel.normalized_similarity
        found = process.extractOne(spelled, self._texts, scorer=scorer, score_cutoff=ALIKE)
        return found[2] if found else None
