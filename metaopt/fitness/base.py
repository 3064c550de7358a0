"""What a fitness function is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from metaopt.chat import Models
from metaopt.config import Config, Section, TasksConfig
from metaopt.records import Grade, Rollout, Split, Splits, Task, as_text
from metaopt.store import Store
from metaopt.tasks import load_splits, read_tasks


@dataclass(frozen=True, slots=True)
class Case:
    """One task, and what the agent answered to each of its inputs."""

    task: Task
    answers: Sequence[str]
    split: Split
    models: Models

    @property
    def answer(self) -> str:
        return self.answers[0]


@dataclass(frozen=True, slots=True)
class Setting:
    """The run that a fitness is about to serve."""

    config: Config
    splits: Splits
    store: Store
    models: Callable[[str], Models]  # by scope


# Given the agent's message and its task, returns the reply.
Service = Callable[[str, Task, Models], Awaitable[str]]


class Fitness(ABC):
    Options: ClassVar[type[Section]] = Section  # the kind's own keys in [fitness]

    def __init__(self, options: Any, root: Path) -> None:
        self.options = options
        self.root = root  # the folder of metaopt.toml

    @abstractmethod
    async def grade(self, case: Case) -> Grade:
        """Raises GraderError when no grade can be given."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Holds whatever grading needs, for the length of a run."""
        yield

    def check_config(self, config: Config) -> None:  # noqa: B027
        """Raise InputError for a config that it cannot work with, before anything is spent."""

    async def prepare(self, setting: Setting) -> None:  # noqa: B027
        """Called at every start. What must stay fixed for the run belongs in the store."""

    def services(self) -> Mapping[str, Service]:
        """What the agent may ask of the fitness while it works, each as a model of that name."""
        return {}

    def read_tasks(self, path: Path, config: TasksConfig) -> list[Task]:
        return read_tasks(path, config)

    def load_splits(self, config: TasksConfig) -> Splits:
        splits = load_splits(config, self.read_tasks)
        for tasks in splits:
            for task in tasks:
                self.check_task(task)
        return splits

    def check_task(self, task: Task) -> None:  # noqa: B027
        """Raise InputError for a task that could never be graded."""

    def inputs(self, task: Task) -> list[str]:
        """What the agent is run on, once each, for one rollout."""
        return [as_text(task.input)]

    def worked_example(self, task: Task) -> tuple[str, str] | None:
        """An input with its ideal answer, where the task has one."""
        return None if task.expected is None else (self.inputs(task)[0], as_text(task.expected))

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        """Stands in for a grade's `details` after a crash, so that breakdowns count it."""
        return {}

    def describe(self) -> str:
        """What counts as a pass, in a sentence or two for the analyzer and the editor."""
        return self.__doc__ or ""

    def private_paths(self) -> list[Path]:
        """The grader's own files: hidden from candidates, and part of a run's identity."""
        return []

    def identity(self) -> object:
        """Whatever else its grades depend on, beyond its options and its files."""
        return None

    def idle_models(self) -> set[str]:
        """Those of its tables that a search never calls, and so needs no key for."""
        return set()

    def private_models(self) -> set[str]:
        """The `[models]` tables that the fitness owns, which the agent may not call."""
        return set()

    def audit(
        self,
        before: Sequence[Rollout],
        after: Sequence[Rollout],
        groups: Sequence[str | None],
        look: int,
    ) -> dict[str, dict[str, Any]]:
        """Second opinions on the test pairs. Each has a `summary`, and may be a `warning`."""
        return {}

    @classmethod
    def breakdown(cls, details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        """Named tables of figures for the report, from the `details` of one split's grades."""
        return {}
