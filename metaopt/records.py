"""The plain values that every layer shares."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
WORKSPACE = "workspace_trace"  # the key of `Rollout.workspace` in its details
STARTING_FILES = "files_digest"  # the column that tells tasks with one input apart


def as_text(value: object) -> str:
    """Text as it is, anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def leaves(value: object) -> list[object]:
    """The plain values of a task's input or answer, however it is nested."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [] if value is None else [value]


class Phase(NamedTuple):
    """How a task wants the agent, or its tests, to run. None leaves it to the config or image."""

    timeout: float | None = None
    network: bool | None = None
    user: str | None = None
    env: Mapping[str, str] = {}


@dataclass(frozen=True)
class Workspace:
    """What a task's rollouts start from: a task folder, or else the `files` that its row names."""

    root: Path
    files: Mapping[str, str] = field(default_factory=dict)  # paths from `root`, by those shown
    is_row: bool = False  # The agent's own files are there too.
    agent: Phase = field(default_factory=Phase)
    tests: Phase = field(default_factory=Phase)
    solution: Phase = field(default_factory=Phase)
    image: str | None = None
    has_dockerfile: bool = False
    build_timeout: float = 600
    workdir: str | None = None
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    defined_in: str = "environment"  # or "tests", for a verifier whose image holds the tests
    verifier: Workspace | None = None  # for tests that run apart, and get only the `artifacts`
    artifacts: Sequence[str] = ()

    @property
    def has_image(self) -> bool:
        return bool(self.image or self.has_dockerfile)

    @property
    def paths(self) -> list[Path]:
        """What only this task's rollouts may see, if any."""
        return [self.root / path for path in self.files.values()] if self.is_row else [self.root]


class Assignment(NamedTuple):
    """One use of a workspace."""

    workspace: Workspace
    needs: Collection[str] = ()  # as in Fitness
    actor: Literal["agent", "solution", "nobody"] = "agent"


class Verification(NamedTuple):
    """One run of a task's hidden tests."""

    output: str
    rewards: Mapping[str, str]  # the text of each reward file, by name
    failure: str | None = None  # why they were stopped
    is_agents_fault: bool = False  # They are not stopped on the untouched workspace.
    restored: Sequence[str] = ()  # files that were put back first, since they steer a test runner


class Work(NamedTuple):
    """What a rollout left in its workspace."""

    diff: str
    seconds: float  # that the agent took
    tests: Verification | None = None
    archive: bytes | None = None  # a tar file, if it was asked for


def question_of(given: Any, extra: Mapping[str, Any]) -> Any:
    """What a task asks. One input about different files is a different question."""
    return [given, extra[STARTING_FILES]] if STARTING_FILES in extra else given


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    input: Any
    expected: Any = None
    group: str | None = None  # tasks of one group stay in one split
    split: Split | None = None  # as stated by the user
    extra: Mapping[str, Any] = field(default_factory=dict)  # the row's other columns
    where: str = field(default="", compare=False)  # such as "tasks.csv, row 7"
    workspace: Workspace | None = field(default=None, compare=False, kw_only=True)

    @property
    def question(self) -> Any:
        return question_of(self.input, self.extra)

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
    score_only: bool = field(default=False, compare=False)  # Nobody said what score passes.


@dataclass(frozen=True, slots=True)
class Answer:
    """What a callable agent returns in place of a bare answer, to say what it cost."""

    value: Any
    dollars: float = 0.0  # beyond `rollout_cost`
    tokens: int = 0

    def __post_init__(self) -> None:
        for name in ("dollars", "tokens"):
            cost = getattr(self, name)
            # An unknown cost is not taken for 0, which would count as a saving.
            if not (hasattr(cost, "__float__") and 0 <= cost < math.inf):
                raise ValueError(f"an Answer's {name} should be a number, 0 or more, not {cost!r}")


class Candidate(NamedTuple):
    id: str  # a commit in the run's git objects
    tree: str  # scores belong to the tree, so equal files are never scored twice


@dataclass(frozen=True, slots=True)
class Rollout:
    """One candidate on one task."""

    tree: str
    task: str
    split: Split
    trial: str  # rollouts with different labels are independent draws
    passed: bool
    score: float
    graded: bool = True  # false: the grader broke, which is neither a pass nor a failure
    crashed: bool = False  # the candidate gave no answer, by its own fault
    feedback: str = ""
    answers: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    log: str = ""
    seconds: float = 0.0  # waits for the provider included
    calls: int = 0
    dollars: float = 0.0  # what the agent's calls would cost with nothing cached
    tokens: int = 0  # that the agent's calls read and wrote
    agent_seconds: float = 0.0  # the part of `seconds` before grading
    score_only: bool = False  # as in its Grade

    @property
    def scope(self) -> str:
        return rollout_scope(self.tree, self.task, self.trial)

    @property
    def workspace(self) -> Mapping[str, str]:
        """Its commands, diff and test output, by title, if it had a workspace."""
        return dict(self.details.get(WORKSPACE, {}))


def rollout_scope(tree: str, task: str, trial: str) -> str:
    """The label under which the agent's model calls are recorded."""
    return f"rollout:{tree}:{trial}:{task}"


def task_of_scope(scope: str) -> str | None:
    """The task whose rollout, grader or service made a call; None for any other call."""
    _, found, rest = scope.partition("rollout:")
    return rest.split(":", 2)[2] if found else None


class Outcome(StrEnum):
    RUNNING = "running"
    INVALID = "invalid"  # no usable edit came of it
    DUPLICATE = "duplicate"  # the same files as an earlier attempt
    KEPT = "kept"  # survived screening on train tasks
    DROPPED = "dropped"  # did not
    INCOMPLETE = "incomplete"  # the grader broke during its gate
    REJECTED = "rejected"
    ACCEPTED = "accepted"


FINISHED = frozenset(Outcome) - {Outcome.RUNNING}


class ReasonCode(StrEnum):
    """The reasons for an outcome that code acts on. An attempt's `reason` is only for reading."""

    DECLINED = "declined"  # the analyzer or the editor saw nothing left to fix
    EDITOR_FAILED = "editor_failed"  # an outside editor crashed or timed out
    NEVER_RUN = "never_run"  # dropped before any rollout, so the same files may be tried again
    BROKE_MUST_PASS = "broke_must_pass"


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at improving a parent, and what came of it."""

    id: int
    parent: Candidate
    kind: str = ""  # which mutation made it
    mutant: Candidate | None = None
    outcome: Outcome = Outcome.RUNNING
    reason: str = ""  # later analyzers read this, so it holds no held-out content
    summary: str = ""
    diagnosis: str = ""
    shown: Sequence[str] = ()  # train tasks, as are `fixed` and `broke`
    fixed: Sequence[str] = ()
    broke: Sequence[str] = ()
    parts: Sequence[int] = ()  # for a stack of edits, the attempts that wrote them
    val: float | None = None
    parent_val: float | None = None
    reason_code: ReasonCode | None = None
    measured: float | None = None  # on train: the share of the cost saved, or else the score gained


class Commit(NamedTuple):
    """One step of a Python editor's, which holds the steps before it."""

    files: Mapping[str, str]  # all of the agent's, by path
    summary: str = ""
    reason: str = ""
    tasks: Sequence[str] = ()  # the ids of the train tasks that it is meant to fix
    cost: float = 0.0  # in dollars, beyond `edit_cost`


class Spent(NamedTuple):
    rollouts: int
    edits: int
    dollars: float
    seconds: float
    calls: int
    input_tokens: int
    output_tokens: int


class Member(NamedTuple):
    """A candidate of the population."""

    candidate: Candidate
    attempt: int | None  # none for the baseline
    val: float  # its quality, over all its val rollouts so far
    spent: Spent  # when it joined
    saving: float | None = None  # the share of the minimized cost, if its quality holds

    @property
    def merit(self) -> float:
        """A member whose quality holds ranks by its saving, above those whose quality does not."""
        return self.val if self.saving is None else 1 + max(self.saving, 0)


def best_of(members: Iterable[Member], beaten: Container[str]) -> Member:
    """The member with the highest merit, of those whose commit never lost a gate to a mutant.

    A gate compares two at one time, which averages from different hours do not.
    A tie goes to the later.
    """
    latest_first = reversed(list(members))
    return max(latest_first, key=lambda m: (m.candidate.id not in beaten, m.merit, m.val))
