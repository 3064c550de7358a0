"""What an operator is, and how one is registered and found."""

from __future__ import annotations

import difflib
import inspect
import math
import runpy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError

from metaopt.errors import InputError

Params = Mapping[str, Any]
M = TypeVar("M", bound=Callable[..., str])
F = TypeVar("F", bound=Callable[..., float])


@dataclass(frozen=True)
class Operator:
    name: str
    function: Callable[..., Any]
    wording: str  # for requests; the built-in operators have theirs in prompts/operators.toml

    def _parameter_types(self) -> dict[str, Any]:
        hints = get_type_hints(self.function)
        _, *names = inspect.signature(self.function).parameters
        return {name: hints.get(name, Any) for name in names}

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        return {name: TypeAdapter(kind) for name, kind in self._parameter_types().items()}

    def check(self, params: Params) -> dict[str, Any]:
        """The parameters in their declared types. A null stands for the default."""
        checked = {}
        for key, value in params.items():
            if value is None:
                continue
            if key not in self._adapters:
                known = ", ".join(self._adapters) or "none"
                raise InputError(f"{self.name} has no parameter {key!r}. It takes: {known}.")
            try:
                checked[key] = self._adapters[key].validate_python(value)
            except ValidationError as error:
                cause = error.errors()[0]["msg"].removeprefix("Input ")
                raise InputError(f"{self.name}: {key} {cause}, not {value!r}.") from None
        return checked


@dataclass(frozen=True)
class Mapper(Operator):
    """Rewrites the text."""


@dataclass(frozen=True)
class Filter(Operator):
    """Measures the text, and keeps it while the statistic is within inclusive bounds."""

    unit: Literal["len", "num", "ratio"]  # its bounds are named min_<unit> and max_<unit>
    low: float
    high: float
    calibrated: Literal["min", "max"]  # the bound that the builder sets

    @property
    def bound_names(self) -> tuple[str, str]:
        return f"min_{self.unit}", f"max_{self.unit}"

    def _parameter_types(self) -> dict[str, Any]:
        return dict.fromkeys(self.bound_names, int | float) | super()._parameter_types()

    def bounds(self, params: Params) -> tuple[float, float]:
        low, high = self.bound_names
        return params.get(low, self.low), params.get(high, self.high)

    def accepts(self, statistic: float, params: Params) -> bool:
        low, high = self.bounds(params)
        return low <= statistic <= high


OPERATORS: dict[str, Mapper | Filter] = {}


def register_mapper(name: str, wording: str = "") -> Callable[[M], M]:
    """Decorates `function(text, **params) -> str`. `wording` is the step as a sentence."""

    def register(function: M) -> M:
        _add(Mapper(name, function, wording))
        return function

    return register


def register_filter(
    name: str,
    wording: str = "",
    *,
    unit: Literal["len", "num", "ratio"] = "num",
    low: float = 0,
    high: float = math.inf,
    calibrated: Literal["min", "max"] = "max",
) -> Callable[[F], F]:
    """Decorates `function(text, **params) -> float`. `wording` names that statistic."""

    def register(function: F) -> F:
        _add(Filter(name, function, wording, unit, low, high, calibrated))
        return function

    return register


def _add(operator: Mapper | Filter) -> None:
    taken = OPERATORS.get(operator.name)
    if taken and taken.function.__module__.startswith(__package__):
        raise InputError(f"{operator.name} is a built-in operator. Choose another name.")
    OPERATORS[operator.name] = operator


def find_operator(name: str) -> Mapper | Filter:
    if name in OPERATORS:
        return OPERATORS[name]
    if close := difflib.get_close_matches(str(name), OPERATORS, n=1):
        raise InputError(f"unknown operator {name!r}. Did you mean `{close[0]}`?")
    raise InputError(f"unknown operator {name!r}. `metaopt cdr operators` lists them.")


def load_plugins(paths: Iterable[Path]) -> None:
    """Run Python files that register operators."""
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path}: no such file. Name a Python file that registers operators.")
        try:
            runpy.run_path(str(path))
        except Exception as error:
            raise InputError(f"{path}: fails to load: {type(error).__name__}: {error}") from error
