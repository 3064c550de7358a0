"""What an example has in common with its document."""

from __future__ import annotations

import unicodedata
from collections import Counter
from itertools import pairwise

from metaopt.text import passages
from metaopt.words import words

STEM = 4  # letters, so that "tank" meets "tanks"
PASSAGE = 1000  # characters
SCRIPT_SAMPLE = 2000  # characters, from which a text's alphabet is told
# English words that say nothing of a subject. In other languages, more is left to the judge.
COMMON = frozenset(
    [
        "about",
        "after",
        "all",
        "also",
        "and",
        "any",
        "are",
        "before",
        "both",
        "but",
        "can",
        "does",
        "each",
        "every",
        "for",
        "from",
        "has",
        "have",
        "how",
        "into",
        "its",
        "many",
        "more",
        "much",
        "next",
        "not",
        "one",
        "only",
        "other",
        "over",
        "some",
        "such",
        "than",
        "that",
        "the",
        "their",
        "them",
        "then",
        "there",
        "these",
        "they",
        "this",
        "two",
        "until",
        "was",
        "were",
        "what",
        "when",
        "where",
        "which",
        "while",
        "who",
        "why",
        "will",
        "with",
        "would",
        "you",
    ]
)


def _terms(text: str) -> set[str]:
    """The stems of its words, and each pair of characters where words are not spaced."""
    found = words(text)
    stems = {word[:STEM] for word in found if len(word) > 2 and word not in COMMON}
    return stems | {a + b for a, b in pairwise(found) if len(a + b) == 2 and not (a + b).isascii()}


def _alphabet(text: str) -> str:
    letters = filter(str.isalpha, text[:SCRIPT_SAMPLE])
    names = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in letters)
    return max(names, key=names.__getitem__, default="")


def shares_nothing(example: str, document: str) -> bool:
    """Whether no term is in both. Of a translation into another alphabet, that proves nothing."""
    return _terms(example).isdisjoint(_terms(document)) and _alphabet(example) == _alphabet(
        document
    )


def closest_passages(example: str, document: str, limit: int) -> str:
    """Up to `limit` characters of the document: those that share most terms with the example."""
    if len(document) <= limit:
        return document
    wanted, parts = _terms(example), list(passages(document, min(PASSAGE, limit)))
    shared = [wanted & _terms(part) for part in parts]
    uses = Counter(term for terms in shared for term in terms)
    # A term that is all over the document tells no passage from another.
    closest = sorted(
        range(len(parts)), key=lambda at: -sum(1 / uses[t] for t in sorted(shared[at]))
    )
    return "\n[...]\n".join(parts[at].strip() for at in sorted(closest[: max(limit // PASSAGE, 1)]))
