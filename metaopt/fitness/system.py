"""What a run asks of a fitness beyond the public class. The built-in kinds derive from this."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

from metaopt.chat import Models
from metaopt.config import Config, Grants, TasksConfig
from metaopt.fitness.base import Case, Fitness
from metaopt.reasoning import Answer, answer_in, has_reasoning_tag
from metaopt.records import Grade, Rollout, Split, Splits, Task, as_text
from metaopt.store import Store
from metaopt.tasks import load_splits, read_tasks
from metaopt.tasks.task_folders import read_task_folders

# A service answers the agent's message about a task, as if it were a model.
Service = Callable[[str, Task, Models], Awaitable[str]]

# Raise it in a release that grades any stored answer differently. See `score_stands`.
GRADING_VERSION = 2
UNFINISHED = "The reply ends inside its reasoning, so it holds no answer."


@dataclass(frozen=True, slots=True)
class FitnessSetup:
    """The needs of a fitness in one project."""

    private_models: Collection[str] = ()  # [models] tables that the agent may not call
    idle_models: Collection[str] = ()  # those that a search never calls, and needs no key for
    identity: Callable[[], object] = lambda: None  # what else grades depend on, as JSON
    hidden: Sequence[Path] = ()  # kept from candidates, but no part of the run's identity
    grants: Grants | None = None  # of a grader that runs in the sandbox


@dataclass(frozen=True, slots=True)
class GradingContext:
    """The run that a fitness is about to serve."""

    config: Config
    splits: Splits
    store: Store
    models: Callable[[str], Models]  # by scope
    hidden: Sequence[Path]  # what no confined grader may read
    name: str = ""  # among several fitnesses, this one's, to tell their stored values apart


class FitnessSystem(Fitness):
    @abstractmethod
    async def grade(self, case: Case) -> Grade:
        """Grade one case. Raises GraderError when no grade can be given."""

    @final
    async def grade_replies(
        self,
        task: Task,
        replies: Sequence[str],
        split: Split,
        models: Models,
        batch: tuple[str, str] | None = None,
        **more: Any,
    ) -> Grade:
        """Grade what the agent gave. Only here does a reply become an answer."""
        answers = self.answers_in(task, replies)
        if answers and all(answer.is_unfinished for answer in answers):
            return Grade(False, 0.0, UNFINISHED, self.details_without_answer(task))
        return await self.grade(
            Case(task, [a.text for a in answers], split, models, replies, batch, **more)
        )

    @final
    def answers_in(self, task: Task, replies: Sequence[str]) -> list[Answer]:
        return list(map(Answer if self.keeps_reasoning(task) else answer_in, replies))

    def keeps_reasoning(self, task: Task) -> bool:
        """Whether replies are graded whole, as they are when the right answer holds such tags."""
        return has_reasoning_tag(as_text(task.expected))

    def score_stands(self, task: Task, rollout: Rollout, version: int) -> bool:
        """Whether a score that was given under an earlier GRADING_VERSION would be given today.

        A run continues only if all of its scores stand. When in doubt, the answer is no.
        """
        return [a.text for a in self.answers_in(task, rollout.answers)] == list(rollout.answers)

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        """Check the project before anything is spent. Raises InputError."""
        return FitnessSetup(self.private_models)

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        """Hold what grading needs during a run, and yield the agent's services by model name.

        It is entered at every start, so what must stay fixed for the run belongs in the store.
        """
        yield {}

    def default_tasks(self) -> Path | None:
        """Return the file to read when [tasks] names none."""
        return None

    def read_tasks(self, path: Path, config: TasksConfig) -> list[Task]:
        return (read_task_folders if path.is_dir() else read_tasks)(path, config)

    @final
    def load_splits(self, config: TasksConfig) -> Splits:
        if not config.paths:
            config = config.model_copy(update={"file": self.default_tasks()})
        splits = load_splits(config, self.read_tasks)
        for tasks in splits:
            for task in tasks:
                self.check_task(task)
        return splits

    def inputs(self, task: Task) -> list[str]:
        """List what the agent is run on, once each, for one rollout."""
        return [as_text(task.input)]

    def worked_example(self, task: Task) -> tuple[str, str] | None:
        """Return an input with its ideal answer, where the task has one."""
        return None if task.expected is None else (self.inputs(task)[0], as_text(task.expected))

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        """Return the `details` of a crashed rollout, so that breakdowns count it."""
        return {}

    def audit(
        self,
        before: Sequence[Rollout],
        after: Sequence[Rollout],
        groups: Sequence[str | None],
        look: int,
    ) -> dict[str, dict[str, Any]]:
        """Give second opinions on the test pairs. Each has a `summary`, and may be a `warning`."""
        return {}

    @classmethod
    def breakdown(cls, details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        """Make named tables for the report from the `details` of one split's grades."""
        return {}
