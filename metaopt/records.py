"""The plain values that every layer shares."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


def as_text(value: object) -> str:
    """Text as it is, anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    input: Any
    expected: Any = None
    group: str | None = None  # tasks of one group stay in one split
    split: Split | None = None  # as stated by the user
    extra: Mapping[str, Any] = field(default_factory=dict)  # the row's other columns

    def row(self) -> dict[str, Any]:
        """The task as graders see it."""
        return {**self.extra, "id": self.id, "input": self.input, "expected": self.expected}


class Splits(NamedTuple):
    train: list[Task]
    val: list[Task]
    test: list[Task]


@dataclass(frozen=True, slots=True)
class Grade:
    passed: bool
    score: float  # from 0 to 1; partial credit where the fitness gives any
    feedback: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON, for a fitness's breakdown
