"""The keys that every judged fitness has, and what they make of a task for a judge."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from metaopt.config import Section, Share
from metaopt.errors import InputError
from metaopt.fitness.judges.panel import LONGEST_ANSWER, Criterion, JudgeInput
from metaopt.records import Task, as_text
from metaopt.tasks.rows import is_blank, loose
from metaopt.tasks.splits import place

UNNAMED = "criterion_"


class Weighted(Section, frozen=True):
    description: str
    weight: PositiveFloat = 1.0


def _named(given: Any, after: int = 0) -> Any:
    """A text is one criterion, and a list is several. They are numbered from `after` on."""
    if isinstance(given, str):
        given = [given] if given.strip() else []
    if isinstance(given, list):
        given = {f"{UNNAMED}{number}": entry for number, entry in enumerate(given, after + 1)}
    if isinstance(given, dict) and not given:
        raise ValueError("it is empty. Say what a good answer does.")
    return given


Rubric = dict[str, str | Weighted]
StatedRubric = Annotated[Rubric, BeforeValidator(lambda given: _named(given))]
_RUBRIC: TypeAdapter[Rubric] = TypeAdapter(Rubric)


class RubricOptions(Section, frozen=True):
    rubric: StatedRubric | None = None
    description: str = ""
    threshold: Share = 0.8
    per_criterion: bool = False
    reference: bool = True  # whether judges see the task's expected value
    max_length: PositiveInt = LONGEST_ANSWER

    @property
    def uses_rubrics_of_tasks(self) -> bool:
        return True

    def criteria(self, task: Task) -> list[Criterion]:
        numbered = sum(name.startswith(UNNAMED) for name in self.rubric or {})
        own = _rubric_of(task, numbered) if self.uses_rubrics_of_tasks else {}
        if not (rubric := merged(self.rubric or {}, own)):
            raise InputError(
                f"{place(task)}: has no `rubric`, and [fitness] gives none. Add one there, as in"
                ' `rubric = "Every claim is true."`.'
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
        reference = as_text(task.expected) if self.reference and task.expected is not None else None
        context, criteria = "\n".join(filter(None, lines)), self.criteria(task)
        return JudgeInput(
            as_text(task.input), answer, criteria, reference, context, self.max_length
        )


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


def _rubric_of(task: Task, after: int) -> Rubric:
    value = column(task, "rubric")
    if is_blank(value) or value in ([], {}):
        return {}
    is_broken_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    with suppress(ValidationError):
        if not is_broken_json:
            return _RUBRIC.validate_python(_named(value, after))
    raise InputError(
        f"{place(task)}: the rubric is {value!r:.80}. Write it as text, or as JSON such as"
        ' {"accuracy": "Every claim is true.", "tone": {"description": "Polite.", "weight": 2}}'
    )
