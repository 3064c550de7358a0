"""The public base class of a fitness."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from metaopt.chat import Models
from metaopt.config import Section
from metaopt.records import Split, Task, Work


@dataclass(frozen=True, slots=True)
class Case:
    """One task, and what the agent answered to each of its inputs."""

    task: Task
    answers: Sequence[str]  # without a model's inline reasoning
    split: Split
    models: Models
    replies: Sequence[str] = ()  # the same, as the agent gave them
    batch: tuple[str, str] | None = None  # its tree and trial, shared with answers to other tasks
    # These two are given only to a fitness that `needs` them.
    trace: Sequence[dict[str, Any]] | None = None  # messages: role, content and tool_calls
    workspace: Path | None = None  # a copy of what the agent left, if the task has a workspace
    work: Work | None = None  # its diff, and the run of its tests

    @property
    def answer(self) -> str:
        return self.answers[0]


EXTRAS = ("trace", "workspace")  # which a grading function gets by naming them as parameters


class Fitness(ABC):
    """Grades answers. A subclass needs only `grade`."""

    Options: ClassVar[type[Section]] = Section  # subclass it to take keys from [fitness]
    private_models: Collection[str] = ()  # [models] tables that the agent may not call
    needs: Collection[str] = ()  # "trace" and "workspace", for those fields of a Case
    timeout: float = 300  # seconds for one grade by a user's class

    def __init__(self, options: Any = None, root: Path | None = None) -> None:
        self.options: Any = self.Options() if options is None else options
        self.root = root.absolute() if root else Path()  # the folder of metaopt.toml

    @abstractmethod
    def grade(self, case: Case) -> Any:
        """Return a Grade, a score, true or false, (score, feedback), or a mapping with `score`.

        It may be async. An exception leaves the rollout ungraded.
        """

    def check_task(self, task: Task) -> None:  # noqa: B027
        """Raise an error for a task that could never be graded, before anything is spent."""

    def describe(self) -> str:
        """Tell the analyzer and the editor what counts as a pass. The default is the docstring."""
        return self.__doc__ or ""

    def private_paths(self) -> list[Path]:
        """List the files that grading reads, which are hidden and part of a run's identity."""
        return []
