"""A training example, as read from what an agent wrote."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from metaopt.autodata.settings import Mode
from metaopt.reasoning import without_reasoning
from metaopt.text import json_object_in, scrub

MAX_CHARACTERS = 50_000
LONGEST_FINAL_ANSWER = 200
FEWEST_CRITERIA, MOST_CRITERIA, HEAVIEST = 2, 40, 1000


class Reason(StrEnum):
    """The reason why an example is not accepted."""

    CRASHED = "crashed"
    GAVE_UP = "gave_up"
    UNGRADED = "ungraded"
    MALFORMED = "malformed"
    MALFORMED_RUBRIC = "malformed_rubric"
    UNFAIR_RUBRIC = "unfair_rubric"
    WRONG_REFERENCE = "wrong_reference"
    LITTLE_CONTEXT = "too_little_context"
    LEAK = "leaked_answer"
    SOURCE = "refers_to_source"
    STEERING = "instructs_a_model"
    UNGROUNDED = "not_from_document"
    TOO_LONG = "too_long"
    NO_ANSWER = "solver_gave_no_answer"
    UNJUDGEABLE = "judge_gave_no_verdict"
    TOO_EASY = "too_easy"
    TOO_HARD = "too_hard"
    NO_SPREAD = "no_spread"
    FAILED_ON_STRONG = "failed_on_strong"
    SMALL_GAP = "small_gap"
    NO_TRIALS_LEFT = "no_trials_left"
    DUPLICATE = "duplicate"
    OTHER_FITNESS = "failed_another_fitness"


class Rejected(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class RubricItem(NamedTuple):
    criterion: str
    weight: float  # below zero for a fault


@dataclass(frozen=True, slots=True)
class Example:
    context: str
    question: str
    reference: str
    rubric: tuple[RubricItem, ...]  # empty when the answer is verifiable

    @property
    def problem(self) -> str:
        """The part of the example that a solver sees."""
        return f"{self.context}\n\n{self.question}".strip()

    @property
    def texts(self) -> list[str]:
        return [self.problem, self.reference, *(item.criterion for item in self.rubric)]


def read_example(given: Mapping[str, Any] | None, mode: Mode) -> Example:
    """Any other key, such as a claimed score or a solver's prompt, is ignored. Raises Rejected."""
    if given is None:
        raise Rejected(Reason.MALFORMED, "It is not a JSON object.")
    if not {"question", "reference"} & set(given):
        raise Rejected(Reason.GAVE_UP, "It holds no `question` and no `reference`.")
    rubric = () if mode == "verifiable" else read_rubric(given.get("rubric"))
    example = Example(
        _text(given, "context"), _text(given, "question"), _text(given, "reference"), rubric
    )
    if not (example.question and example.reference):
        raise Rejected(Reason.MALFORMED, "It needs both a `question` and a `reference`.")
    if sum(map(len, example.texts)) > MAX_CHARACTERS:
        raise Rejected(Reason.TOO_LONG, f"It is over {MAX_CHARACTERS:,} characters.")
    if mode == "verifiable" and len(example.reference) > LONGEST_FINAL_ANSWER:
        raise Rejected(Reason.MALFORMED, "The `reference` must be the final answer alone.")
    return example


def example_in(reply: str, mode: Mode) -> Example:
    """The example in a stored reply, as it was graded."""
    return read_example(json_object_in(without_reasoning(reply)), mode)


def read_rubric(given: object) -> tuple[RubricItem, ...]:
    if not isinstance(given, list) or not FEWEST_CRITERIA <= len(given) <= MOST_CRITERIA:
        raise _bad_rubric(f"must be a list of {FEWEST_CRITERIA} to {MOST_CRITERIA} criteria")
    items = tuple(_rubric_item(item, number) for number, item in enumerate(given, 1))
    if len({item.criterion.casefold() for item in items}) < len(items):
        raise _bad_rubric("repeats a criterion")
    if all(item.weight < 0 for item in items):
        raise _bad_rubric("has no positive weight")
    return items


def _rubric_item(item: object, number: int) -> RubricItem:
    fields = item if isinstance(item, dict) else {}
    criterion, weight = fields.get("criterion"), fields.get("weight")
    if not isinstance(criterion, str) or not criterion.strip():
        raise _bad_rubric(f"needs text under `criterion` in item {number}")
    is_number = isinstance(weight, int | float) and not isinstance(weight, bool)
    if not (weight and is_number and abs(weight) <= HEAVIEST):
        raise _bad_rubric(
            f"needs a number under `weight` in item {number}: not 0, and at most {HEAVIEST}"
        )
    return RubricItem(scrub(" ".join(criterion.split())), float(weight))


def _bad_rubric(fault: str) -> Rejected:
    return Rejected(Reason.MALFORMED_RUBRIC, f"The `rubric` {fault}.")


def _text(given: Mapping[str, Any], name: str) -> str:
    value = given.get(name)
    if name == "reference" and isinstance(value, int | float):
        value = str(value)
    if not isinstance(value, str | None):
        raise Rejected(Reason.MALFORMED, f"The `{name}` must be text.")
    return scrub(value or "").strip()
