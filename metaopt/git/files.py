"""A tree as the mapping of paths to text that Python callables are given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakValueDictionary

from metaopt.git.repo import REGULAR, CandidateRepo, Entry


def decode(content: bytes) -> str:
    """Decodes losslessly, so that bytes which are not UTF-8 survive an edit to their file."""
    return content.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


@dataclass
class _Text:
    text: str


# By object id: trees share most of their files, and so should hold each text once.
_texts: WeakValueDictionary[str, _Text] = WeakValueDictionary()


class Files(Mapping[str, str]):
    """A tree's files, read-only and read on demand."""

    def __init__(self, repo: CandidateRepo, tree: str) -> None:
        self._repo = repo
        self._entries = repo.files(tree)
        self._texts: dict[str, _Text] = {}

    def __getitem__(self, path: str) -> str:
        if path not in self._texts:
            sha = self._entries[path].sha
            found = _texts.get(sha) or _Text(decode(self._repo.read(sha)))
            self._texts[path] = _texts[sha] = found
        return self._texts[path].text

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def changes_to(self, files: Mapping[str, str]) -> dict[str, Entry | None]:
        changes: dict[str, Entry | None] = {path: None for path in self if path not in files}
        for path, text in files.items():
            if self.get(path) != text:
                mode = self._entries[path].mode if path in self._entries else REGULAR
                changes[path] = self._repo.blob(encode(text), mode)
        return changes


files_of = lru_cache(maxsize=64)(Files)
