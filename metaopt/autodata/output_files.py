"""Output files, which replace only what the same job wrote before."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from metaopt.errors import InputError
from metaopt.store import Key, Store


def check_free(paths: Iterable[Path], store: Store, force: bool) -> None:
    for path in paths:
        if path.exists() and not path.is_file():  # a rename would destroy a pipe or a device
            raise InputError(f"{path}: it is not a plain file. Choose another file with -o.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            is_foreign = path.exists() and path.stat().st_size and not store.load(_receipt(path))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Choose another place to write.") from None
        if not os.access(path.parent, os.W_OK):
            raise InputError(f"{path.parent}: it is read-only. Choose another place to write.")
        if is_foreign and not force:
            raise InputError(
                f"{path} exists, and was edited or comes from another corpus, agent or fitness."
                " Choose another file with -o, or pass --force."
            )


@contextmanager
def replacing(path: Path, store: Store) -> Iterator[TextIO]:
    """A reader sees the old file or the whole new one."""
    path = path.resolve()  # a link stays a link
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            yield file
        store.save(_receipt(partial), True)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _receipt(path: Path) -> Key[bool]:
    with path.open("rb") as file:
        return Key(f"wrote {hashlib.file_digest(file, 'sha256').hexdigest()}", False)
