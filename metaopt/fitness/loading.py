"""Finding the class that `fitness.kind` names, and making the run's fitness of it."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from importlib import import_module, invalidate_caches
from inspect import isabstract, signature
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from metaopt.config import SEVERAL, FitnessConfig, Section, entry_module, parse
from metaopt.errors import InputError
from metaopt.fitness.base import Fitness
from metaopt.fitness.several import Part, Several
from metaopt.fitness.system import FitnessSystem
from metaopt.registry import ENTRY_POINTS, KINDS, built_in_kind
from metaopt.text import clip

_project_modules: set[str] = set()  # imported from beside a config


def make_fitness(
    config: FitnessConfig, file: Path, made: Sequence[FitnessSystem | None] = ()
) -> FitnessSystem:
    """`made` has, for each of the config's tables, any fitness that stands in for it."""
    parts = make_parts(config, file, made)
    return Several(parts, file.absolute().parent) if len(parts) > 1 else parts[0].fitness


def make_parts(
    config: FitnessConfig, file: Path, made: Sequence[FitnessSystem | None] = ()
) -> list[Part]:
    made = made or [None] * len(config.tables)
    if any(t.kind not in KINDS and not own for t, own in zip(config.tables, made, strict=True)):
        # A project's modules are read afresh, since the run's identity is that of their files.
        while _project_modules:
            sys.modules.pop(_project_modules.pop(), None)
    if not (listed := config.parts):
        return [Part(config.kind, 1.0, config, made[0] or _make_one(config, file, "fitness"))]
    names, parts = [part.name or part.kind for part in listed], []
    for at, (part, name) in enumerate(zip(listed, names, strict=True)):
        numbered = f"{name} {names[: at + 1].count(name)}" if names.count(name) > 1 else name
        fitness = made[at] or _make_one(part.table, file, f"fitness.{at}")
        parts.append(Part(numbered, part.weight, part.table, fitness))
    return parts


def _make_one(config: FitnessConfig, file: Path, where: str) -> FitnessSystem:
    root, keys = file.absolute().parent, config.model_extra or {}
    if config.kind == SEVERAL:
        raise InputError(f"{file}: {where}.kind: for several, write a [[fitness]] table for each.")
    if kind := built_in_kind(config.kind):
        built_in: FitnessSystem = kind(parse(kind.Options, keys, file, where), root)
        return built_in
    from metaopt.fitness.user import UserFitness  # it brings the sandbox, which is slow to import

    try:
        name = config.kind if ":" in config.kind else _entry_point(config.kind)
        found = _user_class(name, root)
    except InputError as error:
        raise InputError(f"{file}: {where}.kind: {error}") from None
    given: dict[str, Any] = {"options": parse(found.Options, keys, file, where), "root": root}
    wanted = signature(found).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
    try:
        fitness = found(**{key: given[key] for key in given if takes_any or key in wanted})
    except Exception:
        raise InputError(f"{file}: {where}.kind: {name} cannot be made:\n{_failure()}") from None
    # Its __init__ need not call ours, or may leave ours to set the defaults.
    if isinstance(getattr(fitness, "options", Section()), Section):
        vars(fitness)["options"] = given["options"]
    if getattr(fitness, "root", Path()) == Path():
        vars(fitness)["root"] = root
    return UserFitness(fitness, root, name)


def kind_of(fitness: Fitness) -> str:
    """The value of `fitness.kind` that names this instance's class."""
    name = f"{type(fitness).__module__}:{type(fitness).__qualname__}"
    return next((kind for kind, built_in in KINDS.items() if built_in == name), name)


def _entry_point(kind: str) -> str:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    names = sorted({f"{point.module}:{point.attr or ''}" for point in installed.select(name=kind)})
    if not names:
        kinds = [*(known for known in KINDS if known != SEVERAL), *sorted(installed.names)]
        raise InputError(
            f"there is no {kind!r}. The kinds are: {', '.join(kinds)}."
            ' Name a class of your own as "module:Class".'
        )
    if len(names) > 1:
        raise InputError(f"{kind!r} is installed as {' and '.join(names)}. Name one of those.")
    return names[0]


def _user_class(name: str, root: Path) -> type[Fitness]:
    module_name, class_name = entry_module(name), name.partition(":")[2]
    if not (module_name.strip(".") and class_name):
        raise InputError(f'should look like "module:Class", not {name!r}.')
    try:
        module = _import(module_name, root)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise InputError(
                f"there is no module {module_name!r} in {root}, and none is installed with metaopt."
            ) from None
        raise InputError(f"{module_name} cannot be imported:\n{_failure()}") from None
    try:
        found = attrgetter(class_name)(module)
    except AttributeError:
        where = getattr(module, "__file__", None) or module_name
        raise InputError(f"{where} has no class {class_name!r}.") from None
    if not (isinstance(found, type) and issubclass(found, Fitness)):
        raise InputError(
            f'{name} is not a subclass of metaopt.Fitness. For a function, use kind = "python".'
        )
    if isabstract(found):
        raise InputError(f"{name} must define `{min(found.__abstractmethods__)}`.")
    if not (isinstance(found.Options, type) and issubclass(found.Options, Section)):
        raise InputError(f"{name}.Options must be a subclass of metaopt.Fitness.Options.")
    return found


def _import(name: str, root: Path) -> ModuleType:
    """Import a module, from `root` if it is there."""
    invalidate_caches()
    known, wrote_no_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(root))
    sys.dont_write_bytecode = True  # cached bytecode misses an edit made within a second
    try:
        return import_module(name)
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        sys.path.remove(str(root))
        if str(root) not in sys.path:
            sys.path.append(str(root))  # for imports that `grade` makes
        for new in sys.modules.keys() - known:
            top, file = new.partition(".")[0], getattr(sys.modules[new], "__file__", None)
            is_local = file and Path(file).with_suffix("").is_relative_to(root / top)
            if is_local and top != "metaopt":
                _project_modules.add(new)


def _failure() -> str:
    return clip(traceback.format_exc(limit=-3), 2000)
