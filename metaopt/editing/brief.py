"""What a mutation is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from metaopt.config import Config
from metaopt.editing.rules import EditRules
from metaopt.evaluation import Evaluator
from metaopt.git import CandidateRepo
from metaopt.records import FINISHED, Attempt, Outcome, ReasonCode, Rollout, Task
from metaopt.store import Store
from metaopt.text import fill

RECENT_ATTEMPTS = 200


@dataclass(frozen=True)
class Bench:
    """What every mutation of a run works with."""

    config: Config
    store: Store
    repo: CandidateRepo
    evaluator: Evaluator
    rules: EditRules
    train: dict[str, Task]  # the only tasks that this layer is ever given
    notes: Path


class Trace(NamedTuple):
    task: Task
    rollout: Rollout


@dataclass(frozen=True)
class Brief:
    bench: Bench
    attempt: Attempt
    rollouts: Sequence[Rollout]  # on train tasks, the ones to work on first
    hint: str = ""  # from the search, such as to try something new on a plateau
    diagnosis: str = ""  # when it is already known, and no analyzer is needed

    def __post_init__(self) -> None:
        if any(rollout.split != "train" for rollout in self.rollouts):
            raise ValueError("a mutation may be shown train rollouts only")

    @property
    def tree(self) -> str:
        return self.attempt.parent.tree

    @property
    def failures(self) -> list[Trace]:
        return [self.trace(r) for r in self.rollouts if r.graded and not r.passed]

    @property
    def passes(self) -> list[Trace]:
        return [self.trace(r) for r in self.rollouts if r.passed]

    @cached_property
    def history(self) -> list[Attempt]:
        """Earlier attempts, oldest first, rejected ones included."""
        return self.bench.store.attempts(outcome=FINISHED, last=RECENT_ATTEMPTS)

    @cached_property
    def notes(self) -> str:
        """Read anew for each attempt, so that the user can steer a run while it goes."""
        try:
            return self.bench.notes.read_text(encoding="utf-8-sig", errors="replace").strip()
        except FileNotFoundError:
            return ""

    def trace(self, rollout: Rollout) -> Trace:
        return Trace(self.bench.train[rollout.task], rollout)

    def earlier_attempt(self, tree: str) -> Attempt | None:
        """The first attempt that made these same files, and whose verdict still speaks for them.

        An edit of other files may have been dropped for a conflict that this one does not have.
        """
        for other in self.bench.store.attempts(tree=tree):
            if other.id == self.attempt.id or other.reason_code is ReasonCode.NEVER_RUN:
                continue
            elsewhere = other.outcome is Outcome.DROPPED and other.parent.tree != self.tree
            if not (elsewhere or other.outcome is Outcome.DUPLICATE):
                return other
        return None


class Proposal(NamedTuple):
    tree: str
    summary: str
    diagnosis: str = ""


class NoEdit(Exception):
    """The mutation came to nothing. The message says why, for the history."""

    def __init__(self, reason: str, diagnosis: str = "", code: ReasonCode | None = None) -> None:
        super().__init__(reason)
        self.code = code
        self.diagnosis = diagnosis


Mutation = Callable[[Brief], Awaitable[Proposal]]


def prompt(name: str, **values: object) -> str:
    return fill(Path(__file__).parent / "prompts" / f"{name}.md", **values)
