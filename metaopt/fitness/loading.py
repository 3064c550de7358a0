"""Finding the class that `fitness.kind` names, and making the run's fitness of it."""

from __future__ import annotations

import sys
import traceback
from importlib import import_module, invalidate_caches
from inspect import isabstract, signature
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from metaopt.config import FitnessConfig, Section, entry_module, parse
from metaopt.errors import InputError
from metaopt.fitness.base import Fitness
from metaopt.fitness.system import FitnessSystem
from metaopt.registry import ENTRY_POINTS, KINDS
from metaopt.text import clip

_project_modules: set[str] = set()  # imported from beside a config


def make_fitness(config: FitnessConfig, file: Path) -> FitnessSystem:
    root, keys = file.absolute().parent, config.model_extra or {}
    if config.kind in KINDS:
        kind: type[FitnessSystem] = resolve_name(KINDS[config.kind])
        return kind(parse(kind.Options, keys, file, "fitness"), root)
    from metaopt.fitness.user import UserFitness  # it brings the sandbox, which is slow to import

    try:
        name = config.kind if ":" in config.kind else _entry_point(config.kind)
        found = _user_class(name, root)
    except InputError as error:
        raise InputError(f"{file}: fitness.kind: {error}") from None
    given: dict[str, Any] = {"options": parse(found.Options, keys, file, "fitness"), "root": root}
    wanted = signature(found).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
    try:
        fitness = found(**{key: given[key] for key in given if takes_any or key in wanted})
    except Exception:
        raise InputError(f"{file}: fitness.kind: {name} cannot be made:\n{_failure()}") from None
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
        raise InputError(
            f"there is no {kind!r}. The kinds are: {', '.join([*KINDS, *sorted(installed.names)])}."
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
    """Import a module, from `root` if it is there.

    A project's modules are read afresh each time, since the run's identity is that of their files.
    """
    while _project_modules:
        sys.modules.pop(_project_modules.pop(), None)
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
