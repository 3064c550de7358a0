"""Autodata as a fitness: does the agent turn a document into an example worth training on?"""

from __future__ import annotations

import json
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from metaopt.autodata.corpus import TEXT_COLUMNS, cut_up, is_table, read_corpus
from metaopt.autodata.example import Reason, Rejected, read_example
from metaopt.autodata.screen import screen_by_patterns, screen_by_reading
from metaopt.autodata.settings import Settings
from metaopt.autodata.tally import Tally, details_of
from metaopt.autodata.trial import Solvers, Trial
from metaopt.chat import Models
from metaopt.config import Config, TasksConfig
from metaopt.fitness.base import Case
from metaopt.fitness.system import FitnessSetup, FitnessSystem, GradingContext, Service
from metaopt.records import Grade, Splits, Task, as_text
from metaopt.tasks import iter_rows, read_tasks
from metaopt.text import clip, json_object_in

Method = Literal["agentic", "cot"]

SHOWN_ANSWER = 4000  # characters of a solver's answer that a trial gives back


@dataclass(frozen=True, slots=True)
class Commission(Task):
    """A document, with what `metaopt data generate` adds to it."""

    method: Method = "agentic"
    lessons: str = ""


class Autodata(FitnessSystem):
    """The agent gets JSON with a `document`, and answers with one training example as JSON:
    `context`, `question`, `reference` and, unless the mode is verifiable, a `rubric` that lists
    {"criterion", "weight"}. It may send up to `max_rounds` drafts to the model "trial", which
    reports how a weak and a strong solver did. Only the final example counts, tried afresh. Solvers
    see the context and the question alone. An example fails if it leaks its answer, refers to the
    document, has a malformed or unfair rubric, or instructs a solver or the judge."""

    Options = Settings
    options: Settings

    def __init__(self, options: Settings, root: Path) -> None:
        super().__init__(options, root)
        self._trials: Counter[int] = Counter()  # by the id of a rollout's `Models`, while it lives

    def describe(self) -> str:
        return f"{super().describe()} The mode is {self.options.mode}. {self.options.goal()}"

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        self.options.check_models(config.models)
        return FitnessSetup(self.options.roles)

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        yield {"trial": self.try_draft}

    def read_tasks(self, path: Path, config: TasksConfig) -> list[Task]:
        limit = self.options.max_characters
        if not is_table(path):
            return list(read_corpus(path, limit))
        first = next(iter_rows(path, columns=TEXT_COLUMNS), None)
        if named := [name for name in TEXT_COLUMNS if first and name in first.values]:
            config = config.model_copy(update={"columns": {"input": named[0], **config.columns}})
        whole = (replace(task, input=as_text(task.input)) for task in read_tasks(path, config))
        return [part for task in whole for part in cut_up(task, limit)]

    def inputs(self, task: Task) -> list[str]:
        asked = task if isinstance(task, Commission) else Commission(task.id, task.input)
        settings = self.options
        brief = {"mode": settings.mode, "goal": settings.goal(), "max_rounds": settings.max_rounds}
        extras = {"method": asked.method, "lessons": asked.lessons}
        return [as_text(brief | extras | {"document": as_text(task.input)})]

    def worked_example(self, task: Task) -> None:
        """A document has no ideal example."""

    async def grade(self, case: Case) -> Grade:
        given = json_object_in(case.answer)
        trial = await self._test(given, case.task, case.models, final=True)
        fault = trial.rejection
        feedback = f"Rejected, {fault.reason}: {fault}" if fault else "Accepted."
        return Grade(not fault, float(not fault), feedback, details_of(trial, given))

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        return {"reason": Reason.CRASHED}

    @classmethod
    def breakdown(cls, details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        tally = Tally()
        for outcome in details:
            tally.add(outcome)
        return tally.tables()

    async def try_draft(self, text: str, task: Task, models: Models) -> str:
        if id(models) not in self._trials:
            weakref.finalize(models, self._trials.pop, id(models))
        self._trials[id(models)] += 1
        if self._trials[id(models)] > self.options.max_rounds:
            trial = Trial(Rejected(Reason.NO_TRIALS_LEFT, "`max_rounds` trials have been run."))
        else:
            trial = await self._test(json_object_in(text), task, models, final=False)
        attempts = {
            name: [{"answer": clip(a.answer, SHOWN_ANSWER), "score": a.score} for a in found]
            for name, found in (("weak", trial.weak), ("strong", trial.strong))
        }
        fault = trial.rejection
        outcome = {"accepted": not fault, "reason": fault and fault.reason}
        return json.dumps(outcome | {"detail": str(fault or "")} | attempts, ensure_ascii=False)

    async def _test(
        self, given: Mapping[str, Any] | None, task: Task, models: Models, final: bool
    ) -> Trial:
        """The screening judge reads no drafts, or an agent could probe for what it misses."""
        settings = self.options
        try:
            example = read_example(given, settings.mode)
            screen_by_patterns(example, settings)
            if final:
                await screen_by_reading(example, settings.judges[0], models)
        except Rejected as rejection:
            return Trial(rejection)
        # The comparison reports the strong score of every example, as the paper's table does.
        in_full = final and isinstance(task, Commission) and task.method == "cot"
        return await Solvers(settings, as_text(task.input), models).try_example(example, in_full)
