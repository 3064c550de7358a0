"""What the analyzer and the editors are given, and what they give back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from metaopt.config import Config
from metaopt.editing.rules import EditRules
from metaopt.editing.scripts import ScriptRunner
from metaopt.evaluation import Evaluator
from metaopt.git import CandidateRepo
from metaopt.objective import Objective
from metaopt.records import Attempt, Outcome, ReasonCode, Rollout, Task
from metaopt.store import Store
from metaopt.text import fill

RECENT_ATTEMPTS = 200  # Older ones describe files that have long since changed.
LONGEST_LABEL, SHORT_LABEL = 10, 6  # A model pays for each character of an id that it writes.


class Cause(NamedTuple):
    """One reason why the agent fails, with the train tasks that it explains."""

    title: str
    explanation: str = ""
    tasks: Sequence[str] = ()


@dataclass(frozen=True)
class RunContext:
    """What every edit of a run works with."""

    config: Config
    store: Store
    repo: CandidateRepo
    evaluator: Evaluator
    rules: EditRules
    train: Mapping[str, Task]  # the only tasks that this layer is ever given
    notes: Path
    scripts: ScriptRunner
    in_flight: dict[int, Brief] = field(default_factory=dict)  # by attempt

    @cached_property
    def labels(self) -> dict[str, str]:
        """The name by which a model knows each task: its id, or the start of a long one."""
        short = {task: task[:SHORT_LABEL] if task[LONGEST_LABEL:] else task for task in self.train}
        return short if len(set(short.values())) == len(short) else {task: task for task in short}

    @cached_property
    def ids(self) -> dict[str, str]:
        """Each task's id, by its label and by itself."""
        return {name: task for task, label in self.labels.items() for name in (label, task)}


class Trace(NamedTuple):
    task: Task
    rollout: Rollout


@dataclass(frozen=True)
class Brief:
    """One round's assignment."""

    context: RunContext
    attempt: Attempt
    rollouts: Sequence[Rollout]  # one for each train task with a known result
    hint: str = ""  # from the search, such as to try another approach
    allowance: int = 0  # rollouts that the editor may run
    one_commit: bool = False
    causes: list[Cause] = field(default_factory=list)  # this round's, once it is analyzed
    others: list[Cause] = field(default_factory=list)  # of the rounds that overlap it in time

    def __post_init__(self) -> None:
        if any(rollout.split != "train" for rollout in self.rollouts):
            raise ValueError("an editor may be shown train rollouts only")

    @property
    def tree(self) -> str:
        return self.attempt.parent.tree

    @property
    def objective(self) -> Objective:
        return self.context.evaluator.objective

    @property
    def failures(self) -> list[Trace]:
        """Where scores are maximized, those are all the tasks with a score below 1."""
        is_solved = self.objective.is_solved
        return [self.trace(r) for r in self.rollouts if r.graded and not is_solved(r)]

    @property
    def passes(self) -> list[Trace]:
        return [self.trace(r) for r in self.rollouts if self.objective.is_solved(r)]

    @cached_property
    def history(self) -> list[Attempt]:
        """Earlier attempts, oldest first, with those that were rejected or await a verdict."""
        recent = self.context.store.attempts(last=RECENT_ATTEMPTS)
        return [a for a in recent if a.mutant or a.outcome is not Outcome.RUNNING]

    @cached_property
    def notes(self) -> str:
        """The user's notes, read anew for each round so that they can steer a live run."""
        try:
            return self.context.notes.read_text(encoding="utf-8-sig", errors="replace").strip()
        except FileNotFoundError:
            return ""

    def trace(self, rollout: Rollout) -> Trace:
        return Trace(self.context.train[rollout.task], rollout)

    def earlier_attempt(self, tree: str) -> Attempt | None:
        """The first attempt that made these same files, and whose verdict still speaks for them.

        An edit of other files may have been dropped for a conflict that this one does not have.
        """
        for other in self.context.store.attempts(tree=tree):
            if other.id == self.attempt.id or other.reason_code is ReasonCode.NEVER_RUN:
                continue
            elsewhere = other.outcome is Outcome.DROPPED and other.parent.tree != self.tree
            if not (elsewhere or other.outcome is Outcome.DUPLICATE):
                return other
        return None


class Proposal(NamedTuple):
    """One commit of an editor's, made on the one before it."""

    tree: str
    summary: str
    diagnosis: str = ""
    tasks: Sequence[str] = ()  # the train tasks that it is meant to fix, where the editor says
    refusal: str = ""  # the rule that it breaks; such a one comes last, for the history alone


class NoEdit(Exception):
    """The round came to nothing. The message says why, for the history."""

    def __init__(self, reason: str, code: ReasonCode | None = None) -> None:
        super().__init__(reason)
        self.code = code


Editor = Callable[[Brief, Sequence[Cause]], Awaitable[list[Proposal]]]


def prompt(name: str, **values: object) -> str:
    return fill(Path(__file__).parent / "prompts" / f"{name}.md", **values)
