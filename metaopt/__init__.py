"""Improve an LLM agent's repo overnight, with evidence that the gain is real."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from metaopt.registry import FEATURES

if TYPE_CHECKING:
    from metaopt.api.optimizing import Result, optimize
    from metaopt.api.projects import check, init
    from metaopt.api.runs import Run, compare_runs, open_run
    from metaopt.autodata.rewards import rubric_reward
    from metaopt.errors import MetaoptError
    from metaopt.fitness.base import Case, Fitness
    from metaopt.records import Answer, Commit, Grade, Task

__all__ = [
    "Answer",
    "Case",
    "Commit",
    "Fitness",
    "Grade",
    "MetaoptError",
    "Result",
    "Run",
    "Task",
    "check",
    "compare_runs",
    "init",
    "open_run",
    "optimize",
    "rubric_reward",
]
_HOMES = {
    **dict.fromkeys(("Result", "optimize"), "api.optimizing"),
    **dict.fromkeys(("check", "init"), "api.projects"),
    **dict.fromkeys(("Run", "compare_runs", "open_run"), "api.runs"),
    "MetaoptError": "errors",
    **dict.fromkeys(("Case", "Fitness"), "fitness.base"),
    **dict.fromkeys(("Answer", "Commit", "Grade", "Task"), "records"),
    **{
        export: f"{name}.{module}"
        for name, feature in FEATURES.items()
        for export, module in feature.exports.items()
    },
}


def __getattr__(name: str) -> Any:
    """Import a name when it is used, so that the command line starts at once."""
    if name in FEATURES:
        return import_module(f"metaopt.{name}")
    if name in _HOMES:
        return getattr(import_module(f"metaopt.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'metaopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
