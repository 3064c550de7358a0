"""CoEval's keys in [fitness], and the panel that follows from them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from metaopt.coeval.families import family_of, related
from metaopt.config import Config, ModelConfig, load_config_of_kind, parse
from metaopt.errors import InputError
from metaopt.fitness.judges.asking import require_tables
from metaopt.fitness.judges.judged import NOT_JUDGES
from metaopt.fitness.judges.panel import Panel
from metaopt.fitness.judges.rubrics import RubricOptions

Attributes = dict[str, Annotated[list[str], Field(min_length=1)]]


class CoevalSettings(RubricOptions, frozen=True):
    # Teachers propose these two and `rubric` where not given, and add to those in `extend`.
    targets: Attributes | None = None
    nuances: Attributes | None = None
    extend: list[Literal["targets", "nuances", "rubric"]] = []
    teachers: Annotated[list[str], Field(min_length=1)] = ["teacher"]
    judges: list[str] = []
    holdout_judge: str | None = None
    allow_same_family: bool = False
    weighting: Literal["mean", "reliability"] = "mean"

    @model_validator(mode="after")
    def _judges_differ(self) -> Self:
        if len(set(self.judges)) < len(self.judges):
            raise ValueError("`judges` names a table twice. Name each once.")
        if self.holdout_judge in self.judges:
            raise ValueError("`holdout_judge` is kept back, so take it out of `judges`.")
        if taken := {*self.judges, self.holdout_judge} & set(NOT_JUDGES):
            raise ValueError(
                f"models.{taken.pop()} cannot be a judge. Give the judge its own table."
            )
        return self

    @property
    def private_models(self) -> set[str]:
        """The tables that the agent may not call. `default` is always the agent's own."""
        holdout = [self.holdout_judge] if self.holdout_judge else []
        return {*self.teachers, *self.judges, *holdout} - {"default"}

    def students(self, models: Mapping[str, ModelConfig]) -> list[str]:
        """Every table that the agent can reach, since an edit may switch it to any of them."""
        return [
            role for role in models if role not in self.private_models and role not in NOT_JUDGES
        ]

    def panel(self, models: Mapping[str, ModelConfig], students: Collection[str]) -> Panel:
        """The judges that may score answers written by the tables in `students`."""
        if not self.judges:
            raise InputError(
                'fitness.judges: missing. Add `judges = ["judge"]`, with a [models.judge] table'
                " for a model from another vendor than the agent's."
            )
        require_tables("judges", self.judges, models)
        barred = {judge: self.family_conflict(judge, models, students) for judge in self.judges}
        if judges := [judge for judge in self.judges if not barred[judge]]:
            return Panel(judges, per_criterion=self.per_criterion)
        causes = "; ".join(filter(None, barred.values()))
        raise InputError(f"fitness.judges: no judge is left, since {causes}. {SAME_FAMILY_FIX}")

    def holdout(self, models: Mapping[str, ModelConfig]) -> Panel | None:
        if not (judge := self.holdout_judge):
            return None
        require_tables("holdout_judge", [judge], models)
        if cause := self.family_conflict(judge, models, self.students(models)):
            raise InputError(f"fitness.holdout_judge: {cause}. {SAME_FAMILY_FIX}")
        for other in self.judges:
            if models[other].name == models[judge].name:
                raise InputError(
                    f"fitness.holdout_judge: {models[judge].name} is on the panel too, as"
                    f" models.{other}, so it would confirm itself. Keep another model back."
                )
        return Panel([judge], per_criterion=self.per_criterion)

    def family_conflict(
        self, judge: str, models: Mapping[str, ModelConfig], students: Collection[str]
    ) -> str | None:
        """The reason why this judge may not score these students, if there is one."""
        for student in () if self.allow_same_family else students:
            if related(models[judge], models[student]):
                return (
                    f"models.{judge} ({models[judge].name}) is of one family with models.{student}"
                    f" ({models[student].name}): {family_of(models[student])}"
                )
        return None

    @property
    def uses_rubrics_of_tasks(self) -> bool:
        """A given rubric is the whole rubric, unless the task's own may extend it."""
        return not self.rubric or "rubric" in self.extend


SAME_FAMILY_FIX = (
    "Use a judge from another vendor. If a family was guessed wrong, state `family` in its"
    " [models] table. To accept self-preference, set `allow_same_family = true` under [fitness]."
)


def load_settings(file: Path) -> tuple[Config, CoevalSettings]:
    config = load_config_of_kind(file, "coeval", template="assistant")
    table = next(table for table in config.fitness.tables if table.kind == "coeval")
    return config, parse(CoevalSettings, table.model_extra or {}, file, "fitness")
