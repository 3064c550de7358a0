"""A round's evidence as files, for an outside editor."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from metaopt.editing.evidence import FOLDER, Evidence
from metaopt.records import Attempt, Rollout
from metaopt.text import scrub

# A task's own text may well hold the bare word.
MENTION = re.compile(rf"{FOLDER}(?=(traces|history|runs)/|(failures|passes)\.tsv)")


@dataclass
class SharedPages:
    """Most traces and attempts are those of the last round, so rounds link to one copy of each."""

    folder: Path
    _records: Mapping[str, Rollout | Attempt] = field(default_factory=dict)  # by page

    def lay_out(self, evidence: Evidence, target: Path) -> None:
        held, self._records = self._records, {}
        for parent in {name.rpartition("/")[0] for name in evidence.records}:
            (target / parent).mkdir(parents=True, exist_ok=True)
        for name, record in evidence.records.items():
            if held.get(name) != record:
                (self.folder / name).unlink(missing_ok=True)  # A running round keeps its version.
                _write(self.folder / name, evidence.read(name))
            with suppress(OSError):  # It is then written below: a cleaner may have taken it.
                os.link(f"{self.folder}/{name}", f"{target}/{name}")
        self._records = dict(evidence.records)
        write_pages(evidence, target)


def write_pages(evidence: Evidence, folder: Path) -> None:
    """Write those that are not there yet."""
    for name in evidence.files:
        if not (file := folder / name).exists():
            _write(file, evidence.read(name))


def with_paths(text: str, folder: Path) -> str:
    """The text, with each page that it mentions named as a file in `folder`."""
    return scrub(MENTION.sub(lambda _: f"{folder}/", text))


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(scrub(text), encoding="utf-8")
