"""A user's Fitness or grading function, run in metaopt's own process."""

from __future__ import annotations

import asyncio
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from inspect import signature
from os.path import normpath
from pathlib import Path
from typing import Any

from metaopt.callables import call_user, function_identity
from metaopt.config import Config
from metaopt.errors import BudgetExhausted, GraderError, InputError, ProviderError
from metaopt.fitness.base import EXTRAS, Case, Fitness
from metaopt.fitness.graders import Process, may_report_errors, read_grade, scripts_in
from metaopt.fitness.references import references
from metaopt.fitness.system import FitnessSetup, FitnessSystem
from metaopt.records import Grade, Rollout, Splits, Task
from metaopt.tasks.splits import place
from metaopt.text import clip

# A subclass of a built-in kind keeps these, and any other class gets their defaults.
INHERITED = (
    "running",
    "default_tasks",
    "read_tasks",
    "inputs",
    "worked_example",
    "details_without_answer",
    "audit",
    "keeps_reasoning",
    "score_stands",
)


def _listed(names: Iterable[Any] | Path) -> list[Any]:
    """The names as a list. A lone name is one of them, and not a series of letters."""
    return [names] if isinstance(names, str | Path) else list(names)


class InProcess(FitnessSystem):
    _threaded = True

    def score_stands(self, task: Task, rollout: Rollout, version: int) -> bool:
        return not self._may_report_errors and super().score_stands(task, rollout, version)

    @cached_property
    def _may_report_errors(self) -> bool:
        return may_report_errors(self._sources())

    def _sources(self) -> Iterable[str]:
        return scripts_in(self.private_paths(), self.root)

    async def _grade(self, function: Callable[..., Any], *arguments: Any) -> Grade:
        try:
            async with asyncio.timeout(self.timeout) as limit:
                result = await call_user(function, *arguments, threaded=self._threaded)
        except (BudgetExhausted, ProviderError):  # from a model call, so the run stops for now
            raise
        except (Exception, SystemExit):
            if limit.expired():
                raise GraderError(f"it gave no grade within {self.timeout:g} s") from None
            raise GraderError(f"it raised {clip(traceback.format_exc(), 1500)}") from None
        return read_grade(result, None)


class UserFunction(InProcess):
    def __init__(self, function: Callable[[dict[str, Any], str], Any]) -> None:
        super().__init__()
        self._function = function
        with suppress(ValueError):  # A built-in has no signature.
            further = list(signature(function).parameters.values())[2:]
            self.needs = [p.name for p in further if p.name in EXTRAS and p.default is p.empty]

    def describe(self) -> str:
        return Process.__doc__ or ""

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        self._threaded = config.search.workers > 1
        self.timeout = getattr(config.fitness, "timeout", self.timeout)
        return FitnessSetup(identity=lambda: function_identity(self._function))

    async def grade(self, case: Case) -> Grade:
        function = self._function
        if self.needs:
            function = partial(function, **{name: getattr(case, name) for name in self.needs})
        return await self._grade(function, case.task.row(), case.answer)

    def _sources(self) -> Iterable[str]:
        return [function_identity(self._function)]


class UserFitness(InProcess):
    """Wraps a user's instance. `name` is its class's, if metaopt made it from the config."""

    def __init__(self, fitness: Fitness, root: Path, name: str | None = None) -> None:
        super().__init__(root=root)
        self._fitness, self._name, self.timeout = fitness, name, fitness.timeout
        self.private_models = _listed(fitness.private_models)
        self.needs = _listed(fitness.needs)
        if isinstance(fitness, FitnessSystem):
            for hook in INHERITED:
                setattr(self, hook, getattr(fitness, hook))

    def describe(self) -> str:
        return self._fitness.describe() or Process.__doc__ or ""

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        fitness, self._threaded = self._fitness, config.search.workers > 1
        setup = FitnessSetup()
        if isinstance(fitness, FitnessSystem):
            setup = fitness.configure(config, splits)
        return replace(
            setup,
            private_models={*setup.private_models, *self.private_models},
            identity=lambda: [self._name or function_identity(fitness), setup.identity()],
            hidden=list(self._modules().values()),
        )

    def private_paths(self) -> list[Path]:
        folder = Path(getattr(self._fitness, "root", "")).absolute()
        paths = [Path(normpath(folder / path)) for path in _listed(self._fitness.private_paths())]
        for name, file in self._modules().items():
            if name == "__main__":  # the script also holds the budget, which may change
                continue
            paths.append(file)
            # An installed class's imports are followed within its own package alone.
            depth = name.count(".") + (file.stem == "__init__")
            if depth and file.parents[depth] != self.root:
                paths += references([file], file.parents[depth], within=file.parents[depth - 1])
        return paths

    def check_task(self, task: Task) -> None:
        try:
            self._fitness.check_task(task)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{place(task)}: {type(error).__name__}: {error}") from error

    async def grade(self, case: Case) -> Grade:
        return await self._grade(self._fitness.grade, case)

    def _modules(self) -> dict[str, Path]:
        """The files of the user's class and of its bases, by module."""
        names = {base.__module__ for base in type(self._fitness).__mro__}
        return {
            name: Path(file).absolute()
            for name in sorted(names)
            if name.partition(".")[0] not in {"metaopt", *sys.stdlib_module_names}
            if (file := getattr(sys.modules.get(name), "__file__", None))
        }
