"""Runs a recipe on a text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from metaopt.cdr.operators import Filter, Mapper, find_operator

Status = Literal["KEEP", "DROP"]
Step = tuple[str, Mapping[str, Any] | None]  # an operator's name and its parameters


@dataclass(frozen=True, slots=True)
class StepTrace:
    operator: str
    params: Mapping[str, Any]
    text: str  # after the step
    statistic: float | None = None  # a filter's
    decision: Status = "KEEP"


@dataclass(frozen=True, slots=True)
class RecipeResult:
    status: Status
    text: str  # on DROP, as the filter saw it
    trace: tuple[StepTrace, ...]


class Executor:
    """Remembers each step's result, for callers that run many similar recipes on the same texts."""

    def __init__(self) -> None:
        self._results: dict[tuple[str, str, str], Any] = {}

    def run(self, text: str, recipe: Iterable[Step | str]) -> RecipeResult:
        steps = [(step, None) if isinstance(step, str) else step for step in recipe]
        # Check every step first, so that a DROP cannot hide a typo.
        checked = [(op := find_operator(name), op.check(params or {})) for name, params in steps]
        trace = []
        for operator, params in checked:
            if isinstance(operator, Mapper):
                text = self._call(operator, text, params)
                trace.append(StepTrace(operator.name, params, text))
                continue
            statistic = self.measure(operator, text, params)
            decision: Status = "KEEP" if operator.accepts(statistic, params) else "DROP"
            trace.append(StepTrace(operator.name, params, text, statistic, decision))
            if decision == "DROP":
                return RecipeResult("DROP", text, tuple(trace))
        return RecipeResult("KEEP", text, tuple(trace))

    def measure(self, operator: Filter, text: str, params: Mapping[str, Any]) -> float:
        own = {key: value for key, value in params.items() if key not in operator.bound_names}
        statistic: float = self._call(operator, text, own)
        return statistic

    def _call(self, operator: Mapper | Filter, text: str, params: Mapping[str, Any]) -> Any:
        key = operator.name, repr(params), text
        if key not in self._results:
            self._results[key] = operator.function(text, **params)
        return self._results[key]


def run_recipe(text: str, recipe: Iterable[Step | str]) -> RecipeResult:
    """Apply the steps in order, up to the first filter that rejects the text."""
    return Executor().run(text, recipe)
