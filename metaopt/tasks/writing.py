"""Rows as JSONL."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from metaopt.errors import InputError
from metaopt.text import scrub

_OTHER_BREAKS = re.compile("[\x85\u2028\u2029]")  # some readers would cut a row in two here


def jsonl(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(map(_line, rows))


def write_rows(rows: Iterable[Mapping[str, Any]], path: Path) -> None:
    """Whole or not at all, unless `path` is a link or a device, such as /dev/stdout."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or (path.exists() and not path.is_file()):
            return _write(rows, path)
        draft = path.with_name(f".{path.name}.part")
        try:
            _write(rows, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Choose another place to write.") from None


def _write(rows: Iterable[Mapping[str, Any]], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(map(_line, rows))


def _line(row: Mapping[str, Any]) -> str:
    """Readable in any script."""
    text = scrub(json.dumps(row, ensure_ascii=False))
    return _OTHER_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"
