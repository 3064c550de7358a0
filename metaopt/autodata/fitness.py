"""Autodata as a fitness: does the agent turn a document into an example worth training on?"""

from __future__ import annotations

import json
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from metaopt.autodata.corpus import TEXT_COLUMNS, cut_up, is_table, read_corpus
from metaopt.autodata.diversity import AcceptedExamples
from metaopt.autodata.example import Reason, Rejected, read_example
from metaopt.autodata.quality import check_by_judge, check_by_patterns
from metaopt.autodata.settings import AutodataSettings
from metaopt.autodata.solvers import SolverResults, Solvers
from metaopt.autodata.tally import Tally, details_of
from metaopt.chat import Models
from metaopt.config import Config, TasksConfig
from metaopt.errors import GraderError
from metaopt.fitness.base import Case
from metaopt.fitness.system import FitnessSetup, FitnessSystem, GradingContext, Service
from metaopt.reasoning import without_reasoning
from metaopt.records import Grade, Rollout, Splits, Task, as_text
from metaopt.tasks import iter_rows, read_tasks
from metaopt.text import clip, json_object_in

Method = Literal["agentic", "cot"]

SHOWN_ANSWER = 4000  # characters of a solver's answer that the agent is shown


@dataclass(frozen=True, slots=True)
class DataTask(Task):
    """A document, with what `metaopt data generate` adds to it."""

    method: Method = "agentic"
    lessons: str = ""


class Autodata(FitnessSystem):
    """The agent gets JSON with a `document`, and answers with one training example as JSON:
    `context`, `question`, `reference` and, unless the mode is verifiable, a `rubric` that lists
    {"criterion", "weight"}. It may send up to `max_rounds` drafts to the model "trial", which
    reports how a weak and a strong solver did. Only the final example counts, tried afresh. Solvers
    see the context and the question alone. An example must draw on its own document. It fails if it
    repeats another document's example, leaks its answer, refers to the document, has a malformed or
    unfair rubric, instructs a solver or the judge, or keeps one of them from answering."""

    Options = AutodataSettings
    options: AutodataSettings

    def __init__(self, options: AutodataSettings, root: Path) -> None:
        super().__init__(options, root)
        self.private_models = options.roles
        self._drafts: Counter[int] = Counter()  # by the id of a rollout's `Models`, while it lives
        self._accepted = AcceptedExamples(options.mode)

    def describe(self) -> str:
        return f"{super().describe()} The mode is {self.options.mode}. {self.options.goal()}"

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        self.options.check_models(config.models)
        return FitnessSetup(self.private_models)

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        self._accepted = AcceptedExamples(self.options.mode, context.store)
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
        asked = task if isinstance(task, DataTask) else DataTask(task.id, task.input)
        settings = self.options
        brief = {"mode": settings.mode, "goal": settings.goal(), "max_rounds": settings.max_rounds}
        extras = {"method": asked.method, "lessons": asked.lessons}
        return [as_text(brief | extras | {"document": as_text(task.input)})]

    def worked_example(self, task: Task) -> None:
        """A document has no ideal example."""

    async def grade(self, case: Case) -> Grade:
        given = json_object_in(case.answer)
        results = await self._try_example(given, case.task, case.models, final=True)
        # `data generate` removes repeats itself, in the order of the corpus.
        if case.batch and not results.rejection and not isinstance(case.task, DataTask):
            example = read_example(given, self.options.mode)
            if not self._accepted.admit(example, case.task.id, case.split, *case.batch):
                repeat = Rejected(Reason.DUPLICATE, "It repeats the example for another document.")
                results = replace(results, rejection=repeat)
        fault = results.rejection
        feedback = f"Rejected, {fault.reason}: {fault}" if fault else "Accepted."
        return Grade(not fault, float(not fault), feedback, details_of(results, given))

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        return {"reason": Reason.CRASHED}

    def score_stands(self, task: Task, rollout: Rollout, version: int) -> bool:
        """The first version showed no judge the document, and let a blocked solver fail."""
        return not rollout.details.get("weak") and super().score_stands(task, rollout, version)

    @classmethod
    def breakdown(cls, details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        tally = Tally()
        for outcome in details:
            tally.add(outcome)
        return tally.tables()

    async def try_draft(self, text: str, task: Task, models: Models) -> str:
        if id(models) not in self._drafts:
            weakref.finalize(models, self._drafts.pop, id(models))
        self._drafts[id(models)] += 1
        if self._drafts[id(models)] > self.options.max_rounds:
            results = SolverResults(
                Rejected(Reason.NO_TRIALS_LEFT, "`max_rounds` trials have been run.")
            )
        else:
            results = await self._try_patiently(
                json_object_in(without_reasoning(text)), task, models
            )
        attempts = {
            name: [{"answer": clip(a.answer, SHOWN_ANSWER), "score": a.score} for a in found]
            for name, found in (("weak", results.weak), ("strong", results.strong))
        }
        fault = results.rejection
        outcome = {"accepted": not fault, "reason": fault and fault.reason}
        return json.dumps(outcome | {"detail": str(fault or "")} | attempts, ensure_ascii=False)

    async def _try_patiently(
        self, given: Mapping[str, Any] | None, task: Task, models: Models
    ) -> SolverResults:
        """A draft gets a second try when the judges break, as a final grade does."""
        with suppress(GraderError):
            return await self._try_example(given, task, models, final=False)
        return await self._try_example(given, task, models, final=False)

    async def _try_example(
        self, given: Mapping[str, Any] | None, task: Task, models: Models, final: bool
    ) -> SolverResults:
        """The quality judge reads no drafts, or an agent could probe for what it misses."""
        settings, document = self.options, as_text(task.input)
        try:
            example = read_example(given, settings.mode)
            check_by_patterns(example, document, settings)
            if final:
                await check_by_judge(example, document, settings.judges[0], models)
        except Rejected as rejection:
            return SolverResults(rejection)
        # The comparison reports the strong score of every example, as the paper's table does.
        in_full = final and isinstance(task, DataTask) and task.method == "cot"
        return await Solvers(settings, document, models).try_example(example, in_full)
