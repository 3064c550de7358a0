"""What generated items share with a corpus."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from metaopt.duplicates import NearDuplicates
from metaopt.errors import InputError
from metaopt.tasks import SUFFIXES, iter_rows
from metaopt.tasks.folders import Unreadable, read_folder, read_text
from metaopt.words import words

GRAM = 13


def corpus_overlap(rows: Sequence[Mapping[str, Any]], corpus: Path) -> dict[str, Any]:
    """13-grams of the rows' inputs and references that the corpus holds, and inputs it repeats."""
    holders: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for row in rows:
        for text in (row["input"], row["expected"]):
            for gram in _grams(text):
                holders[gram].add(row["id"])
    inputs = NearDuplicates(row["input"] for row in rows)
    shared: set[tuple[str, ...]] = set()
    repeated, texts = set(), 0
    for text in corpus_texts(corpus):
        texts += 1
        shared |= holders.keys() & _grams(text)
        for part in {text, *text.split("\n\n"), *text.splitlines()}:
            if match := inputs.match(part):
                repeated.add(rows[match.position]["id"])
    return {
        "corpus": str(corpus),
        "texts": texts,
        "grams": len(holders),
        "shared_grams": len(shared),
        "overlapping": sorted({name for gram in shared for name in holders[gram]}),
        "near_duplicates": sorted(repeated),
    }


def _grams(text: str) -> Iterator[tuple[str, ...]]:
    found = words(text)
    return (tuple(found[start : start + GRAM]) for start in range(len(found) - GRAM + 1))


def corpus_texts(corpus: Path) -> Iterator[str]:
    """Each text file, and each piece of text in a table. An unread corpus is not a clean one."""
    found = False
    # This corpus goes to no provider, so its links are followed.
    texts = (
        read_folder(corpus, _texts_of, follow_links=True) if corpus.is_dir() else _texts_of(corpus)
    )
    for text in texts:
        found = True
        yield text
    if not found:
        raise InputError(f"{corpus}: holds no text. Name a table, a text file or a folder of them.")


def _texts_of(file: Path) -> Iterator[str]:
    try:
        if file.suffix.lower() in SUFFIXES:
            for row in iter_rows(file):
                yield from _strings(row.values)
        else:
            yield from _strings(read_text(file))
    except InputError as error:
        raise Unreadable(str(error)) from None


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
    elif isinstance(value, str) and value.strip():
        yield value
