"""CoEval's keys in [fitness], and the panel and the judges' input that follow from them."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, TypeAdapter, ValidationError, model_validator

from metaopt.coeval.families import family_of, related
from metaopt.config import Config, ModelConfig, Section, Share, load_config_of_kind, parse
from metaopt.errors import InputError
from metaopt.fitness.judges.asking import require_tables
from metaopt.fitness.judges.panel import Criterion, JudgeInput, Panel
from metaopt.records import Task, as_text
from metaopt.tasks.rows import is_blank, loose
from metaopt.tasks.splits import place

NOT_STUDENTS = ("analyzer", "editor")


class Weighted(Section, frozen=True):
    description: str
    weight: PositiveFloat = 1.0


Attributes = dict[str, Annotated[list[str], Field(min_length=1)]]
Rubric = dict[str, str | Weighted]
_RUBRIC = TypeAdapter(Rubric)


class CoevalSettings(Section, frozen=True):
    description: str = ""
    # Teachers propose each of these three that is not given, and add to those in `extend`.
    targets: Attributes | None = None
    nuances: Attributes | None = None
    rubric: Annotated[Rubric, Field(min_length=1)] | None = None
    extend: list[Literal["targets", "nuances", "rubric"]] = []
    teachers: Annotated[list[str], Field(min_length=1)] = ["teacher"]
    judges: list[str] = []
    holdout_judge: str | None = None
    allow_same_family: bool = False
    weighting: Literal["mean", "reliability"] = "mean"
    per_criterion: bool = False
    threshold: Share = 0.8

    @model_validator(mode="after")
    def _judges_differ(self) -> Self:
        if len(set(self.judges)) < len(self.judges):
            raise ValueError("`judges` names a table twice. Name each once.")
        if self.holdout_judge in self.judges:
            raise ValueError("`holdout_judge` is kept back, so take it out of `judges`.")
        if taken := {*self.judges, self.holdout_judge} & set(NOT_STUDENTS):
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
            role for role in models if role not in self.private_models and role not in NOT_STUDENTS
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

    def criteria(self, task: Task) -> list[Criterion]:
        """A given rubric is the whole rubric, unless the task's own may extend it."""
        own = _rubric_of(task) if not self.rubric or "rubric" in self.extend else {}
        if not (rubric := merged(self.rubric or {}, own)):
            raise InputError(
                f"{place(task)}: has no `rubric`, and [fitness] gives none. Add one there, as in"
                ' `rubric = { accuracy = "Every claim is true." }`;'
                " `metaopt coeval generate --plan` proposes one."
            )
        return [
            Criterion(name, c) if isinstance(c, str) else Criterion(name, c.description, c.weight)
            for name, c in rubric.items()
        ]

    def describe(self, task: Task) -> str:
        own = column(task, "description")
        return self.description or ("" if is_blank(own) else as_text(own))

    def judge_input(self, task: Task, answer: str) -> JudgeInput:
        lines = [self.describe(task)]
        if not is_blank(attributes := column(task, "attributes")) and attributes:
            lines.append(f"Attributes of this case: {as_text(attributes)}")
        reference = None if task.expected is None else as_text(task.expected)
        context = "\n".join(filter(None, lines))
        return JudgeInput(as_text(task.input), answer, self.criteria(task), reference, context)


SAME_FAMILY_FIX = (
    "Use a judge from another vendor. If a family was guessed wrong, state `family` in its"
    " [models] table. To accept self-preference, set `allow_same_family = true` under [fitness]."
)


def load_settings(file: Path) -> tuple[Config, CoevalSettings]:
    config = load_config_of_kind(file, "coeval", template="assistant")
    table = next(table for table in config.fitness.tables if table.kind == "coeval")
    return config, parse(CoevalSettings, table.model_extra or {}, file, "fitness")


def merged(*rubrics: Rubric) -> Rubric:
    """A name's first description wins."""
    entries: dict[str, tuple[str, str | Weighted]] = {}
    for rubric in rubrics:
        for name, entry in rubric.items():
            entries.setdefault(loose(name), (name, entry))
    return dict(entries.values())


def column(task: Task, name: str) -> Any:
    """A spreadsheet may respell the column's name, and holds an object as JSON text."""
    value = next((value for key, value in task.extra.items() if loose(key) == name), None)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _rubric_of(task: Task) -> Rubric:
    value = column(task, "rubric")
    if is_blank(value):
        return {}
    if isinstance(value, str) and not value.lstrip().startswith(("{", "[")):
        value = [value]
    if isinstance(value, list):
        value = {f"criterion_{number}": entry for number, entry in enumerate(value, 1)}
    try:
        return _RUBRIC.validate_python(value)
    except ValidationError:
        raise InputError(
            f"{place(task)}: the rubric is {value!r:.80}. Write it as JSON, such as"
            ' {"accuracy": "Every claim is true.", "tone": {"description": "Polite.", "weight": 2}}'
        ) from None
