"""CDR-Bench as a fitness: does the agent carry out a recipe exactly, and in order?"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from metaopt.cdr.agent_tasks import Metric, check_documents_apart, make_tasks
from metaopt.cdr.grading import grade_answers, report_tables, unanswered_details
from metaopt.cdr.hub import download_dataset
from metaopt.cdr.operators import load_plugins
from metaopt.cdr.task_files import in_tracks, read_task_rows
from metaopt.config import Config, ProjectPath, Section, TasksConfig
from metaopt.errors import InputError
from metaopt.fitness.base import Case
from metaopt.fitness.system import FitnessSetup, FitnessSystem
from metaopt.records import Grade, Splits, Task, as_text

_PASSES = {
    "rs": "A task passes when its one answer succeeds.",
    "rs_at_k": "A task is one recipe in several wordings, and passes when any answer succeeds.",
    "ocs_at_k": "A task is one text under several orders of a recipe, each in several wordings, "
    "and passes when every order has an answer that succeeds.",
}


class CdrOptions(Section, frozen=True):
    metric: Metric = "rs"
    k: NonNegativeInt = 3  # wordings a row; 0 takes all
    seed: NonNegativeInt = 0  # chooses among more than k
    tracks: list[str] = []  # default: all
    dataset: str | None = None  # on Hugging Face, in place of [tasks] files
    revision: str | None = None
    plugins: list[ProjectPath] = []  # Python files that register operators


class Cdr(FitnessSystem):
    """The agent gets JSON with a `request` and a `text`, and must carry the request out exactly.
    It answers <status>KEEP</status><clean_text>the result</clean_text>, or DROP with the text as
    it stood when a check rejected it. Where `output_format` is "json", it answers with JSON alone.
    An answer succeeds when status and text equal the reference, up to runs of spaces and blank
    lines."""

    Options = CdrOptions
    options: CdrOptions

    def __init__(self, options: CdrOptions, root: Path) -> None:
        super().__init__(options, root)
        load_plugins(options.plugins)

    def describe(self) -> str:
        return " ".join([*super().describe().split(), _PASSES[self.options.metric]])

    def private_paths(self) -> list[Path]:
        return self.options.plugins

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        if self.options.dataset and config.tasks.paths:
            raise InputError("Give [fitness] `dataset` or files under [tasks], not both.")
        check_documents_apart(splits)
        return FitnessSetup()

    def default_tasks(self) -> Path | None:
        dataset = self.options.dataset
        return download_dataset(dataset, self.options.revision) if dataset else None

    def read_tasks(self, path: Path, config: TasksConfig) -> list[Task]:
        if config.columns:
            raise InputError("[tasks]: CDR-Bench rows have fixed names. Remove `columns`.")
        rows = [row for _, row in read_task_rows(path)]
        chosen = list(filter(in_tracks(rows, self.options.tracks, path), rows))
        try:
            return list(make_tasks(chosen, self.options.metric, self.options.k, self.options.seed))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def inputs(self, task: Task) -> list[str]:
        return [as_text(item) for item in _listed(task.input)]

    def worked_example(self, task: Task) -> tuple[str, str]:
        return self.inputs(task)[0], _listed(task.expected)[0]

    async def grade(self, case: Case) -> Grade:
        return await asyncio.to_thread(grade_answers, case.task, case.answers, self.options.metric)

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        return unanswered_details(task, self.options.metric)

    @classmethod
    def breakdown(cls, details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        return report_tables(details)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
