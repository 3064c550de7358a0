"""The kinds of fitness by name, imported on use."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

from metaopt.config import FitnessConfig, parse
from metaopt.errors import InputError
from metaopt.fitness.base import Fitness

# kind: module. The class is the kind's name, capitalized.
KINDS = {
    **dict.fromkeys(("exact", "contains", "regex", "numeric", "json"), "fitness.matching"),
    **dict.fromkeys(("python", "command"), "fitness.custom"),
    **{kind: f"{kind}.fitness" for kind in ("cdr", "coeval", "autodata")},
}


def fitness_class(kind: str) -> type[Fitness]:
    found: type[Fitness] = getattr(import_module(f"metaopt.{KINDS[kind]}"), kind.title())
    return found


def make_fitness(config: FitnessConfig, file: Path) -> Fitness:
    if config.kind not in KINDS:
        raise InputError(
            f"{file}: fitness.kind: there is no {config.kind!r}. The kinds are: {', '.join(KINDS)}."
        )
    kind = fitness_class(config.kind)
    options = parse(kind.Options, config.model_extra or {}, file, "fitness")
    return kind(options, file.absolute().parent)
