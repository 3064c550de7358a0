"""A project before it is written."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

CONFIG, NOTES = "metaopt.toml", "notes.md"


@dataclass
class Draft:
    files: dict[str, bytes] = field(default_factory=dict)
    found: dict[str, str] = field(default_factory=dict)  # by subject: the guess and its evidence
    to_do: list[str] = field(default_factory=list)  # what only the user can settle
    next_command: str = "metaopt check"


Tables = dict[str, dict[str, Any]]  # by header, such as "models.default"
