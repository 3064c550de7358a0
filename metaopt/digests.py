"""Short, stable digests. Stored runs hold their values, so these must never change."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

CACHES = {".git", "__pycache__", ".pytest_cache", ".DS_Store"}


def digest(value: object) -> str:
    """The digest of a value's JSON, which names a run's identity and a job's folder."""
    return hashlib.sha256(canonical_json(value)).hexdigest()[:16]


def canonical_json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()


def text_digest(text: str, size: int) -> str:
    """The digest of a text, as `size` bytes in hexadecimal."""
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=size).hexdigest()


def files_digest(top: Path) -> str:
    """The digest of a file, or of a folder's files by path. Caches are left out."""
    hashed = hashlib.sha256()
    paths = [str(top)]
    for folder, inner, names in os.walk(top):
        inner[:] = sorted(set(inner) - CACHES)
        paths += [f"{folder}/{name}" for name in sorted(set(names) - CACHES)]
    for path in filter(os.path.isfile, paths):
        with open(path, "rb", 0) as file:  # noqa: PTH123
            hashed.update(os.fsencode(path.removeprefix(str(top))) + b"\0")
            while chunk := file.read(2**16):
                hashed.update(chunk)
            hashed.update(b"\0%d" % file.tell())
    return hashed.hexdigest()[:16]
