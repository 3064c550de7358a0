"""The one place where the core learns of fitness kinds and features, which are imported on use."""

from __future__ import annotations

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, NamedTuple

ENTRY_POINTS = "metaopt.fitness"  # the group in which installed packages add kinds


class Feature(NamedTuple):
    """A package under `metaopt`, whose name is also that of its fitness kind."""

    fitness: str  # the class in its `fitness` module
    command: str  # the group in its `cli` module
    summary: str  # for `metaopt --help`
    exports: Mapping[str, str] = {}  # its names that `metaopt` itself offers, with their modules
    first_command: str | None = None  # what a new project needs before `metaopt check`


FEATURES = {
    "cdr": Feature("Cdr", "cdr", "Run, score and build CDR-Bench tasks."),
    "coeval": Feature(
        "Coeval",
        "coeval",
        "Write tasks, rank models and check judges, with no labels.",
        first_command="metaopt coeval generate",
    ),
    "autodata": Feature(
        "Autodata",
        "data",
        "Make training data from documents.",
        exports={"rubric_reward": "rewards"},
    ),
}

KINDS = {
    "exact": "metaopt.fitness.matching:Exact",
    "contains": "metaopt.fitness.matching:Contains",
    "regex": "metaopt.fitness.matching:Regex",
    "numeric": "metaopt.fitness.numeric:Numeric",
    "choice": "metaopt.fitness.multiple_choice:Choice",
    "json": "metaopt.fitness.matching:Json",
    "promptfoo": "metaopt.fitness.assertions:Promptfoo",
    "python": "metaopt.fitness.graders:Python",
    "command": "metaopt.fitness.graders:Command",
    "tests": "metaopt.fitness.hidden_tests:HiddenTests",
    "judge": "metaopt.fitness.judges.judged:Judge",
    "all": "metaopt.fitness.several:Several",  # written as [[fitness]]
    **{name: f"metaopt.{name}.fitness:{feature.fitness}" for name, feature in FEATURES.items()},
}


def built_in_kind(kind: str) -> Any:
    """The class of a built-in kind, and None for a user's."""
    return resolve_name(KINDS[kind]) if kind in KINDS else None
