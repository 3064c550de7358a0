"""Fitnesses in which models rate the answer on a rubric: their base, and the plain judge."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from metaopt.config import Config
from metaopt.errors import InputError
from metaopt.fitness.base import Case
from metaopt.fitness.judges.asking import require_tables
from metaopt.fitness.judges.length import length_audit
from metaopt.fitness.judges.panel import JudgeInput, Panel, PanelScore
from metaopt.fitness.judges.rubrics import RubricOptions
from metaopt.fitness.system import FitnessSetup, FitnessSystem, GradingContext, Service
from metaopt.objective import Objective
from metaopt.records import Grade, Rollout, Splits, Task
from metaopt.store import Store
from metaopt.words import plain

log = logging.getLogger(__name__)

NOT_JUDGES = ("analyzer", "editor")
SCORE_TABLES = {"criteria": "Score by criterion", "judges": "Score by judge"}
FAULT_TABLES = {
    "missing": "Share left unscored by judge",
    "forfeited": "Share that a judge could not read, and so scored 0",
}


class Judged(FitnessSystem):
    options: RubricOptions

    def __init__(self, options: RubricOptions, root: Path) -> None:
        super().__init__(options, root)
        self.panel = Panel([])
        self.may_skip_judges = False  # where only the pass counts
        self._complained: set[str] = set()
        self._store: Store | None = None

    @property
    def objective(self) -> Objective:
        """The run's, which its baseline may yet choose."""
        return self._store.state.objective if self._store else Objective()

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        self._store = context.store
        yield {}

    def describe(self) -> str:
        return (
            "Judges rate the answer High (1), Medium (0.5) or Low (0) on each criterion."
            f" A mean of {self.options.threshold:g} passes. Length earns nothing, and text aimed at"
            f" the judges is ignored. {self.options.description}"
        ).strip()

    def check_task(self, task: Task) -> None:
        self.options.criteria(task)

    def material(self, case: Case) -> JudgeInput:
        """In a workspace, judges see what the agent did, and not only what it says."""
        material = self.options.judge_input(case.task, case.answer)
        return replace(material, changes=case.work.diff or "None.") if case.work else material

    async def grade(self, case: Case) -> Grade:
        if not (plain(case.answer) or (case.work and case.work.diff)):
            return Grade(False, 0.0, "The answer is empty.", self.details_without_answer(case.task))
        threshold, material = self.options.threshold, self.material(case)
        # Train needs every reason, and test every judge's score.
        settle = threshold if case.split == "val" and self.may_skip_judges else None
        verdict = await self.panel.score(case.models, material, settle)
        self._complain(verdict)
        details: dict[str, Any] = {}
        if settle is None:
            details["criteria"] = verdict.by_criterion
            details["judges"] = self.panel.by_judge(material.criteria, verdict.ratings)
            for key, judges in (("missing", verdict.missing), ("forfeited", verdict.forfeits)):
                details[key] = {judge: judge in judges for judge in self.panel.judges}
        feedback = _feedback(material, verdict, threshold)
        return Grade(verdict.reaches(threshold), verdict.score, feedback, details)

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        criteria = {criterion.name: 0.0 for criterion in self.options.criteria(task)}
        return {"criteria": criteria, "judges": dict.fromkeys(self.panel.judges, 0.0)}

    def _complain(self, verdict: PanelScore) -> None:
        """Warn once for each judge. Its reply is not quoted, since it may hold a test task."""
        for judge in {*verdict.missing, *verdict.forfeits} - self._complained:
            self._complained.add(judge)
            result = "the others decide" if judge in verdict.missing else "that counts as Low"
            log.warning("models.%s gave no usable score for an answer; %s.", judge, result)

    def audit(
        self,
        before: Sequence[Rollout],
        after: Sequence[Rollout],
        groups: Sequence[str | None],
        look: int,
    ) -> dict[str, dict[str, Any]]:
        found = length_audit(list(zip(before, after, groups, strict=True)), self.objective, look)
        return {"length": found} if found else {}

    @classmethod
    def breakdown(cls, details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        tables = {}
        for key, title in (SCORE_TABLES | FAULT_TABLES).items():
            values = defaultdict(list)
            for detail in details:
                for name, value in detail.get(key, {}).items():
                    values[name].append(value)
            if values and (key in SCORE_TABLES or any(map(any, values.values()))):
                tables[title] = {name: fmean(found) for name, found in values.items()}
        return tables


class JudgeOptions(RubricOptions, frozen=True):
    model: str | None = None  # a [models] table; default: `judge` if there is one, else `default`


class Judge(Judged):
    """One model, which may be the agent's own."""

    Options = JudgeOptions
    options: JudgeOptions

    def __init__(self, options: JudgeOptions, root: Path) -> None:
        super().__init__(options, root)
        self.private_models = {options.model or "judge"} - {"default"}

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        role = self.options.model or ("judge" if "judge" in config.models else "default")
        if role in NOT_JUDGES:
            raise InputError(f"fitness.model: models.{role} has another job. Name another table.")
        if not self.options.model and role not in config.models:
            raise InputError(
                "models.default: missing, so nothing can judge. Add [models.default] or"
                " [models.judge] with the model's `name`."
            )
        require_tables("model", [role], config.models)
        self.panel = Panel([role], per_criterion=self.options.per_criterion)
        return FitnessSetup(self.private_models)

    async def grade(self, case: Case) -> Grade:
        has_threshold = "threshold" in self.options.model_fields_set
        return replace(await super().grade(case), score_only=not has_threshold)


def _feedback(material: JudgeInput, verdict: PanelScore, threshold: float) -> str:
    """The weakest criterion first, each with the judges' reasons from the harshest on."""
    lines = [f"Judged {verdict.score:.2f}; {threshold:g} passes."]
    weakest_first = sorted(material.criteria, key=lambda c: verdict.by_criterion[c.name])
    for name, description, _ in weakest_first:
        lines.append(f"{name}, {verdict.by_criterion[name]:.2f}: {description}")
        ratings = sorted((m.score, m.reason) for m in verdict.ratings if m.criterion == name)
        lines += [f"  - {score:g}: {reason}" for score, reason in dict.fromkeys(ratings) if reason]
    return "\n".join(lines)
