"""The keys of `[fitness]` for kind = "autodata". The thresholds default to the paper's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from metaopt.config import ModelConfig, Section, Share
from metaopt.errors import InputError

Mode = Literal["gap", "verifiable", "learnable"]
Samples = Annotated[int, Field(ge=1, le=64)]

SOLVERS = ("weak", "strong")
_THRESHOLDS: dict[Mode, set[str]] = {
    "gap": {"weak_below", "weak_best", "weak_worst", "strong_from", "strong_below", "min_gap"},
    "verifiable": set(),
    "learnable": {"min_spread", "min_gap"},
}


class AutodataSettings(Section, frozen=True):
    mode: Mode = "gap"
    max_rounds: PositiveInt = 10  # drafts that the agent may have tried, on one document
    max_characters: Annotated[int, Field(ge=500)] = 100_000  # a longer document is cut up

    weak_samples: Samples | None = None  # default: 3, and 5 when learnable
    strong_samples: Samples = 3
    strong_revisions: NonNegativeInt = 0  # times that it checks and rewrites each answer
    strong_sees_document: bool = False
    judges: Annotated[list[str], Field(min_length=1)] = ["judge"]  # the first also checks quality

    weak_below: Share = 0.5
    weak_best: Share = 1.0  # the most that any one weak answer may score
    weak_worst: Share = 0.0  # and the least
    strong_from: Share = 0.65
    strong_below: Share | None = None
    min_gap: Share = 0.2
    min_spread: Share = 0.05  # the standard deviation of the weak scores
    min_context: NonNegativeInt | None = None  # characters; default: 100, and 0 when verifiable

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        foreign = set().union(*_THRESHOLDS.values()) - _THRESHOLDS[self.mode]
        if idle := foreign & self.model_fields_set:
            raise ValueError(f"`{min(idle)}` has no effect in the mode {self.mode!r}. Remove it.")
        if self.strong_below is not None and self.strong_below <= self.strong_from:
            raise ValueError("no score is at least `strong_from` and under `strong_below`.")
        if self.weak_worst >= self.weak_below or self.weak_worst > self.weak_best:
            raise ValueError("`weak_worst` must be under `weak_below`, and at most `weak_best`.")
        if self.mode == "learnable" and self.weak_samples == 1:
            raise ValueError("one weak answer has no spread. Raise `weak_samples`.")
        return self

    @property
    def roles(self) -> set[str]:
        return {*SOLVERS, *self.judges}

    @property
    def least_context(self) -> int:
        usual = 0 if self.mode == "verifiable" else 100
        return usual if self.min_context is None else self.min_context

    def samples(self, solver: str) -> int:
        if solver == "strong":
            return self.strong_samples
        return self.weak_samples or (5 if self.mode == "learnable" else 3)

    def goal(self) -> str:
        """The rule by which an example is accepted, in words."""
        if self.mode == "verifiable":
            return "The strong solver's majority vote must be right, and the weak solver's wrong."
        terms = [f"the strong mean must exceed the weak mean by {self.min_gap:g} or more"]
        if self.mode == "learnable":
            terms.append(f"the weak scores' standard deviation must reach {self.min_spread:g}")
        else:
            ceiling = f" and stay under {self.strong_below:g}" if self.strong_below else ""
            terms.append(f"the weak mean must be under {self.weak_below:g}")
            terms.append(f"the strong mean must reach {self.strong_from:g}{ceiling}")
        if (self.weak_worst, self.weak_best) != (0, 1):
            terms.append(f"each weak score must be from {self.weak_worst:g} to {self.weak_best:g}")
        return f"On the rubric, scored from 0 to 1, {'; '.join(terms)}."

    def check_models(self, models: Mapping[str, ModelConfig]) -> None:
        if shared := {"default", "analyzer", "editor", *SOLVERS} & set(self.judges):
            raise InputError(
                f"fitness.judges: [models.{min(shared)}] has another job. Give the judge a table of"
                " its own, which may name the same model."
            )
        if missing := sorted({"default", *self.roles} - set(models)):
            raise InputError(
                f"models.{missing[0]}: missing. Autodata needs [models.default] for the agent,"
                " [models.weak], [models.strong], and a table for each of fitness.judges."
            )
        weak, strong = ((models[s].name, models[s].base_url, models[s].params) for s in SOLVERS)
        if weak == strong and not (self.strong_revisions or self.strong_sees_document):
            raise InputError(
                "models.strong: it is the same as models.weak, so any gap would be luck. Change its"
                " `name` or `params`, or set `strong_revisions` or `strong_sees_document` under"
                " [fitness]."
            )
