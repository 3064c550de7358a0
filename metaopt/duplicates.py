"""Near-duplicates among texts. The index is on disk, so memory does not grow with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import ceil
from typing import NamedTuple
from zlib import crc32

from rapidfuzz.distance import LCSseq

from metaopt.store.scratch import TokenIndex
from metaopt.words import phrases, words


def words_in_order(text: str) -> list[int]:
    return [_token(word) for word in words(text) or [text]]


def set_of_phrases(text: str) -> list[int]:
    """A text's three-word phrases. They are sorted, so their order in the text does not count."""
    found = words(text) or [text]
    return sorted({_token(phrase) for phrase in phrases(found, 3) or [" ".join(found)]})


def _token(text: str) -> int:
    return crc32(text.encode(errors="replace"))


class Match(NamedTuple):
    position: int
    similarity: float


class NearDuplicates:
    """Finds every text whose similarity to another is at least `threshold`.

    Similarity is the share of two texts' tokens that they have in common, in order.
    """

    def __init__(
        self,
        texts: Iterable[str] = (),
        tokenize: Callable[[str], list[int]] = words_in_order,
        threshold: float = 0.85,
    ) -> None:
        self._tokenize, self._threshold, self._index = tokenize, threshold, TokenIndex()
        for text in texts:
            self.add(text)

    def add(self, text: str) -> None:
        self._index.add(self._tokenize(text))

    def match(self, text: str) -> Match | None:
        """The added text that is most like this one, if it is a near-duplicate."""
        tokens = self._tokenize(text)
        # A near-duplicate lacks at most this many of the tokens, so it holds one of any more.
        lacking = ceil(len(tokens) * (1 - self._threshold / (2 - self._threshold)))
        best = None
        for position, other in self._index.holding(tokens, rarest=lacking + 1):
            similarity = 2 * LCSseq.similarity(tokens, other) / (len(tokens) + len(other))
            if similarity >= self._threshold and (not best or similarity > best.similarity):
                best = Match(position, similarity)
        return best
