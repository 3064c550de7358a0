"""A panel of judges as the fitness, for tasks that have no answer key."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from metaopt.coeval import audit
from metaopt.coeval.settings import CoevalSettings
from metaopt.config import Config, TasksConfig
from metaopt.errors import GraderError, InputError
from metaopt.fitness.base import Case
from metaopt.fitness.judges.panel import JudgeInput, Panel, PanelScore
from metaopt.fitness.system import FitnessSetup, FitnessSystem, GradingContext, Service
from metaopt.records import Grade, Rollout, Splits, Task
from metaopt.store import Key

log = logging.getLogger(__name__)


class Coeval(FitnessSystem):
    Options = CoevalSettings
    options: CoevalSettings

    def __init__(self, options: CoevalSettings, root: Path) -> None:
        super().__init__(options, root)
        self.private_models = options.private_models
        self._full_panel = self._panel = Panel([])  # the latter without judges that weigh nothing
        self._holdout: Panel | None = None
        self._complained: set[str] = set()

    def describe(self) -> str:
        return (
            "Judges rate the answer High (1), Medium (0.5) or Low (0) on each criterion."
            f" A mean of {self.options.threshold:g} passes. Length earns nothing, and text aimed at"
            f" the judges is ignored. {self.options.description}"
        ).strip()

    def read_tasks(self, path: Path, config: TasksConfig) -> list[Task]:
        if not path.exists():
            raise InputError(f"{path}: no such file. `metaopt coeval generate` writes it.")
        return super().read_tasks(path, config)

    def check_task(self, task: Task) -> None:
        self.options.criteria(task)

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        options = self.options
        self._full_panel = options.panel(config.models, options.students(config.models))
        self._panel, self._holdout = self._full_panel, options.holdout(config.models)
        judges, private = self._panel.judges, options.private_models
        # The judges are part of the identity, since a changed `family` can change them.
        return FitnessSetup(private, private - {*judges, options.holdout_judge}, lambda: judges)

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        self._panel = self._full_panel
        key = Key[dict[str, float] | None](f"coeval_weights {context.name}".strip(), None)
        if (weights := context.store.load(key)) is None:
            weights = await self._weigh(context)
            context.store.save(key, weights)
        judges = [judge for judge in self._panel.judges if weights[judge] > 0]
        self._panel = replace(self._panel, judges=judges, weights=weights)
        yield {}

    async def _weigh(self, context: GradingContext) -> dict[str, float]:
        options, config, judges = self.options, context.config, self._panel.judges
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
        weights = await calibrate(options, self._panel, train, student, context.models, workers)
        log.info("Judges' weights: %s.", ", ".join(f"{j} {w:.2f}" for j, w in weights.items()))
        return weights

    async def grade(self, case: Case) -> Grade:
        if not case.answer.strip():
            return Grade(False, 0.0, "The answer is empty.", self.details_without_answer(case.task))
        threshold = self.options.threshold
        material = self.options.judge_input(case.task, case.answer)
        # The gate reads only passes. Train needs every reason, and test every judge's score.
        settle = threshold if case.split == "val" else None
        verdict = await self._panel.score(case.models, material, settle)
        self._complain(verdict)
        details: dict[str, Any] = {}
        if settle is None:
            details["criteria"] = verdict.by_criterion
            details["judges"] = self._panel.by_judge(material.criteria, verdict.ratings)
            details["missing"] = {judge: judge in verdict.missing for judge in self._panel.judges}
        if case.split == "test" and self._holdout:
            with suppress(GraderError):  # the pair is then left out of the audit
                second = await self._holdout.score(case.models, material)
                details["holdout"] = second.reaches(threshold)
        feedback = _feedback(material, verdict, threshold)
        return Grade(verdict.reaches(threshold), verdict.score, feedback, details)

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        criteria = {criterion.name: 0.0 for criterion in self.options.criteria(task)}
        judges = dict.fromkeys(self._panel.judges, 0.0)
        return {"criteria": criteria, "judges": judges, "holdout": False}

    def _complain(self, verdict: PanelScore) -> None:
        """Warn once for each judge. Its reply is not quoted, since it may hold a test task."""
        for judge in verdict.missing.keys() - self._complained:
            self._complained.add(judge)
            log.warning("models.%s gave no usable score for an answer; the others decide.", judge)

    def audit(
        self,
        before: Sequence[Rollout],
        after: Sequence[Rollout],
        groups: Sequence[str | None],
        look: int,
    ) -> dict[str, dict[str, Any]]:
        pairs = list(zip(before, after, groups, strict=True))
        found = {
            "holdout": audit.holdout(pairs, look, self.options.holdout_judge),
            "length": audit.length(pairs, look),
        }
        return {name: entry for name, entry in found.items() if entry}

    @classmethod
    def breakdown(cls, details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        titles = {"criteria": "Score by criterion", "judges": "Score by judge"}
        tables = {}
        for key, title in (titles | {"missing": "Share left unscored by judge"}).items():
            values = defaultdict(list)
            for detail in details:
                for name, value in detail.get(key, {}).items():
                    values[name].append(value)
            if values and (key in titles or any(map(any, values.values()))):
                tables[title] = {name: fmean(found) for name, found in values.items()}
        return tables


def _feedback(material: JudgeInput, verdict: PanelScore, threshold: float) -> str:
    """The weakest criterion first, each with the judges' reasons from the harshest on."""
    lines = [f"The judges gave {verdict.score:.2f}; {threshold:g} passes."]
    weakest_first = sorted(material.criteria, key=lambda c: verdict.by_criterion[c.name])
    for name, description, _ in weakest_first:
        lines.append(f"{name}, {verdict.by_criterion[name]:.2f}: {description}")
        ratings = sorted((m.score, m.reason) for m in verdict.ratings if m.criterion == name)
        lines += [f"  - {score:g}: {reason}" for score, reason in dict.fromkeys(ratings) if reason]
    return "\n".join(lines)
