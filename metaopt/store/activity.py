"""What a live run is doing, as it is stored for readers in other processes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from metaopt.store.state import Key


@dataclass(frozen=True)
class Screening:
    """The edits that the screen keeps so far, and what it expects of them on train."""

    kept: Sequence[int]
    change: str  # such as "21% → 79%" or "40% fewer tokens", by the objective


@dataclass(frozen=True)
class Activity:
    at: float  # when the run said so
    moved: float  # when a rollout or a model call last finished
    phase: str  # baseline, search or test
    rollouts: int = 0  # that are running, or waiting for a slot
    rounds: int = 0  # that wait for the analyzer or an editor
    gate: int | None = None  # the stack that is being judged
    outage: str = ""
    screening: Screening | None = None


def _decode(stored: Mapping[str, Any]) -> Activity:
    screening = stored["screening"] and Screening(**stored["screening"])
    return Activity(**{**stored, "screening": screening})


ACTIVITY = Key[Activity | None]("activity", None, _decode, asdict)
