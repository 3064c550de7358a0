"""A panel of judges as the fitness, for tasks that have no answer key."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from metaopt.coeval import audit
from metaopt.coeval.settings import CoevalSettings
from metaopt.config import Config, TasksConfig
from metaopt.errors import GraderError, InputError
from metaopt.fitness.base import Case
from metaopt.fitness.judges.judged import Judged
from metaopt.fitness.judges.panel import LONGEST_ANSWER, Panel
from metaopt.fitness.system import FitnessSetup, GradingContext, Service
from metaopt.records import Grade, Rollout, Splits, Task
from metaopt.store import Key

log = logging.getLogger(__name__)

FITS_EVERY_JUDGE = 8000  # characters, or about half of a 4,096-token window


class Coeval(Judged):
    Options = CoevalSettings
    options: CoevalSettings

    def __init__(self, options: CoevalSettings, root: Path) -> None:
        super().__init__(options, root)
        self.private_models = options.private_models
        self._full_panel = self.panel  # with the judges that turn out to weigh nothing
        self._holdout: Panel | None = None

    def read_tasks(self, path: Path, config: TasksConfig) -> list[Task]:
        if not path.exists():
            raise InputError(f"{path}: no such file. `metaopt coeval generate` writes it.")
        return super().read_tasks(path, config)

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        options = self.options
        self._full_panel = options.panel(config.models, options.students(config.models))
        self.panel, self._holdout = self._full_panel, options.holdout(config.models)
        self.may_skip_judges = config.objective.maximize != "score"
        judges, private = self.panel.judges, options.private_models
        # A changed `family` can change the judges, and a score from some is not one from all.
        identity = judges if self.may_skip_judges else {"every": judges}
        return FitnessSetup(private, private - {*judges, options.holdout_judge}, lambda: identity)

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        self.panel = self._full_panel
        key = Key[dict[str, float] | None](f"coeval_weights {context.name}".strip(), None)
        if (weights := context.store.load(key)) is None:
            weights = await self._weigh(context)
            context.store.save(key, weights)
        judges = [judge for judge in self.panel.judges if weights[judge] > 0]
        self.panel = replace(self.panel, judges=judges, weights=weights)
        async with super().running(context) as services:
            yield services

    async def _weigh(self, context: GradingContext) -> dict[str, float]:
        options, config, judges = self.options, context.config, self.panel.judges
        students = options.students(config.models)
        for judge in options.judges:
            if cause := options.family_conflict(judge, config.models, students):
                log.info("Left off the panel: %s.", cause)
        # Two judges agree with each other equally, so it takes three to tell them apart.
        if options.weighting == "mean" or len(judges) < 3:
            return dict.fromkeys(judges, 1 / len(judges))
        from metaopt.coeval.calibration import calibrate

        student = "default" if "default" in students else next(iter(students), None)
        train, workers = context.splits.train, config.search.workers
        weights = await calibrate(options, self.panel, train, student, context.models, workers)
        log.info("Judges' weights: %s.", ", ".join(f"{j} {w:.2f}" for j, w in weights.items()))
        return weights

    async def grade(self, case: Case) -> Grade:
        grade = await super().grade(case)
        if case.split == "test" and self._holdout and "holdout" not in grade.details:
            with suppress(GraderError):  # the pair is then left out of the audit
                material = self.material(case)
                second = await self._holdout.score(case.models, material)
                passed = second.reaches(self.options.threshold)
                opinion = {"holdout": passed, "holdout_score": second.score}
                return replace(grade, details={**grade.details, **opinion})
        return grade

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        return {**super().details_without_answer(task), "holdout": False}

    def score_stands(self, task: Task, rollout: Rollout, version: int) -> bool:
        """The first version let the others decide without any judge that gave no rating."""
        length = sum(map(len, rollout.answers))
        if "missing" in rollout.details:
            is_doubtful = any(rollout.details["missing"].values()) or length > LONGEST_ANSWER
        else:  # On val, it did not record who was missing.
            is_doubtful = rollout.passed and length > FITS_EVERY_JUDGE
        return not is_doubtful and super().score_stands(task, rollout, version)

    def audit(
        self,
        before: Sequence[Rollout],
        after: Sequence[Rollout],
        groups: Sequence[str | None],
        look: int,
    ) -> dict[str, dict[str, Any]]:
        pairs = list(zip(before, after, groups, strict=True))
        second_opinion = audit.holdout(pairs, self.objective, look, self.options.holdout_judge)
        return {"holdout": second_opinion} | super().audit(before, after, groups, look)
