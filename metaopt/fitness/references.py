"""The files that a script leans on, found by reading it and never by running it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl")
QUOTED = re.compile(r"""["']([\w./-]{1,200})["']""")
IMPORTED = re.compile(r"^\s*(?:from\s+\.*([\w.]*)\s+)?import\s+\(?([\w., ]+)", re.MULTILINE)


def references(scripts: Iterable[Path], folder: Path, within: Path | None = None) -> set[Path]:
    """The scripts, the local modules that they import and the files that they name, in turn.

    Names are looked up from `folder`, and only files under `within` or else `folder` count.
    """
    found = list(dict.fromkeys(scripts))
    for script in found:
        if script.suffix in SCRIPTS and script.is_file():
            names = set(_names(script.read_text(errors="replace")))
            places = {
                Path(os.path.normpath(at / n)) for n in names for at in (script.parent, folder)
            }
            near = (
                path for path in places if path.is_relative_to(within or folder) and path.is_file()
            )
            found += sorted(set(near) - set(found))
    return set(found)


def _names(source: str) -> Iterator[str]:
    for name in QUOTED.findall(source):
        yield from (name, f"{name}.js") if name.startswith("./") else (name,)
    for package, names in IMPORTED.findall(source):
        for name in names.split(","):
            parts = [
                part
                for part in (*package.split("."), *name.strip().split(" ")[0].split("."))
                if part
            ]
            for depth in range(1, len(parts) + 1):
                yield from (f"{'/'.join(parts[:depth])}{end}" for end in (".py", "/__init__.py"))
