"""Short, stable digests. Stored runs hold their values, so these must never change."""

from __future__ import annotations

import hashlib
import json


def digest(value: object) -> str:
    """The digest of a value's JSON, which names a run's identity and a job's folder."""
    return hashlib.sha256(canonical_json(value)).hexdigest()[:16]


def canonical_json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()


def text_digest(text: str, size: int) -> str:
    """The digest of a text, as `size` bytes in hexadecimal."""
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=size).hexdigest()
