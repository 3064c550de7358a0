"""A tree as the mapping of paths to text that Python callables are given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache

from metaopt.git.vault import REGULAR, Entry, Vault


def decode(content: bytes) -> str:
    """Lossless, so that bytes which are not UTF-8 survive an edit elsewhere in their file."""
    return content.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Files(Mapping[str, str]):
    """Read-only, and read on demand."""

    def __init__(self, vault: Vault, tree: str) -> None:
        self._vault = vault
        self._entries = vault.files(tree)
        self._texts: dict[str, str] = {}

    def __getitem__(self, path: str) -> str:
        if path not in self._texts:
            self._texts[path] = decode(self._vault.read(self._entries[path].sha))
        return self._texts[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def changes_to(self, files: Mapping[str, str]) -> dict[str, Entry | None]:
        changes: dict[str, Entry | None] = {path: None for path in self if path not in files}
        for path, text in files.items():
            if self.get(path) != text:
                mode = self._entries[path].mode if path in self._entries else REGULAR
                changes[path] = self._vault.blob(encode(text), mode)
        return changes


files_of = lru_cache(maxsize=64)(Files)
