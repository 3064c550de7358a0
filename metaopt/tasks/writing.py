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
    """Readable in any script."""
    lines = (scrub(json.dumps(row, ensure_ascii=False)) for row in rows)
    return "".join(_OTHER_BREAKS.sub(lambda m: f"\\u{ord(m[0]):04x}", t) + "\n" for t in lines)


def write_rows(rows: Iterable[Mapping[str, Any]], path: Path) -> None:
    """Whole or not at all."""
    text, draft = jsonl(rows), path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
            path.write_text(text, encoding="utf-8")
            return
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Choose another place to write.") from None
