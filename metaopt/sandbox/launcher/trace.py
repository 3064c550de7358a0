"""Watches an entry load in a fresh interpreter, to find the imports that a template can do for it.

An import qualifies if the agent's own code has changed nothing before it that it could notice,
apart from variables, which are recorded; and if it depends on nothing that differs between
rollouts, and leaves nothing that a fork would lose or share. The first that fails ends the list.

The watching patches Python's internals. That is safe, since this process runs no task.
"""

from __future__ import annotations

import _ast as ast  # `ast` is slow to import, and this has all that is needed of it.
import importlib
import importlib.util
import marshal
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from . import entry, template

# A fork draws new seeds, so a package that sets one would lose it.
SEEDS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
# These keep the working folder only to make sense of a relative script, which an entry is not.
ONLY_NOTE_THE_FOLDER = ("multiprocessing.process", "rich")
FILE_EVENTS = ("open", "os.mkdir", "sqlite3.connect")
CHECKED_HASH = (0b11).to_bytes(4, "little")  # marks bytecode that is compared with its source


class Done(BaseException):
    """Stops the loading, once the rest of it can change nothing."""


class Watch:
    def __init__(self, folder: str, asked: dict[str, Any]) -> None:
        self.folder = f"{folder}/"
        self.varying: list[str] = asked["varying"]  # text that differs between rollouts
        self.temporary: list[str] = [os.environ["TMPDIR"], *asked["temporary"]]  # private folders
        self.is_trusted: bool = asked["is_trusted"]  # whether its own modules may be preloaded too
        self.own: set[str] = set(asked["not_preloaded"])  # top-level modules that each fork runs
        self.wanted: list[list[Any]] | None = asked["wanted"]  # the steps of a template
        self.will_retry: bool = asked["will_retry"]  # with a package that is to blame as own
        self.steps: list[list[Any]] = []  # each import's module, and the variables set before it
        self.installed: list[list[Any]] = []  # those of the steps outside the standard library
        self.opened: set[str] = set()  # own files
        self.touched: set[str] = set()  # variables that own code has read or set
        self.environment = _variables()  # as it would be without own code
        self.importing = ""
        self.is_own_turn = False  # not during an import, nor during this class's work
        self.obstacle = ""
        self.culprit = ""  # the package to blame for it, if any
        self.state: object = None

    def install(self) -> None:
        bootstrap: Any = importlib._bootstrap
        find_and_load, read, getcwd = bootstrap._find_and_load, os._Environ.__getitem__, os.getcwd
        write = os._Environ.__setitem__

        def watched_read(environ: Any, name: Any) -> Any:
            self.touch(name)
            return self.seen(read(environ, name), f"reads ${os.fsdecode(name)}")

        def watched_getcwd() -> str:
            if sys._getframe(1).f_globals.get("__name__") in ONLY_NOTE_THE_FOLDER:
                return getcwd()
            return str(self.seen(getcwd(), "reads the working folder"))

        def watched_write(environ: Any, name: Any, value: Any) -> None:
            self.touch(name)
            write(environ, name, value)

        bootstrap._find_and_load = lambda name, how: self.on_import(
            name, lambda: find_and_load(name, how)
        )
        patches = {"__getitem__": watched_read, "__setitem__": watched_write}
        for name, patch in patches.items():
            setattr(os._Environ, name, patch)
        os.getcwd = watched_getcwd
        sys.addaudithook(self.on_event)
        self.state, self.is_own_turn = self.process_state(), True

    def touch(self, variable: str | bytes) -> None:
        if self.is_own_turn:
            self.touched.add(os.fsdecode(variable))

    def seen(self, value: Any, act: str) -> Any:
        if self.importing and self.varies(os.fsdecode(value)):
            self.stop(act)
        return value

    def varies(self, value: str | None) -> bool:
        return any(text in (value or "") for text in self.varying)

    def stop(self, act: str) -> None:
        if not self.obstacle:
            self.culprit = self.importing.partition(".")[0]
            self.obstacle = f"importing {self.importing} {act}" if self.importing else act

    def on_event(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "socket.connect":
            self.stop("makes a connection")
        elif event in FILE_EVENTS and isinstance(details[0], (str, bytes, os.PathLike)):
            path = os.path.normpath(os.path.join(self.folder, os.fsdecode(details[0])))
            if self.is_own_file(path):
                self.opened.add(path.removeprefix(self.folder))
                if self.importing:
                    self.stop(f"opens {path.removeprefix(self.folder)}")

    def is_own_file(self, path: str) -> bool:
        is_inside = f"{path}/".startswith(self.folder) and "-packages" not in path
        return is_inside and not self.is_trusted

    def on_import(self, name: str, load: Callable[[], ModuleType]) -> ModuleType:
        if not self.is_own_turn or self.obstacle or name in sys.modules:
            return self.watch_seed(name, load)
        top = name.partition(".")[0]
        self.is_own_turn = False
        try:
            place = None if top in self.own else _place(top)
            if place and self.is_own_file(place):
                self.own.add(top)
            elif place:
                return self.step(name, load, place)
        finally:
            self.is_own_turn = True
        return load()

    def watch_seed(self, name: str, load: Callable[[], ModuleType]) -> ModuleType:
        is_new, module = name not in sys.modules, load()
        if is_new and name in SEEDS:
            self.forbid_seeds(module, SEEDS[name], first=0)
        if is_new and name == "random":
            self.forbid_seeds(module.Random, "seed", first=1)
        return module

    def forbid_seeds(self, owner: object, name: str, first: int) -> None:
        """`first` is the place of the seed among the function's arguments."""
        function = getattr(owner, name)

        def watched(*args: Any, **kwargs: Any) -> Any:
            if self.importing and any(a is not None for a in (*args[first:], *kwargs.values())):
                self.stop("sets a random seed")
            return function(*args, **kwargs)

        setattr(owner, name, watched)

    def step(self, name: str, load: Callable[[], ModuleType], place: str) -> ModuleType:
        if self.process_state() != self.state:
            self.stop(f"the interpreter's state is changed before {name} is imported")
        before, held, files = _variables(), template.resources(), _temporary_files(self.temporary)
        own = _changes(self.environment, before)
        self.importing = name
        try:
            module = self.watch_seed(name, load)
            if gained := template.gained_resources(held):
                self.stop(f"leaves {gained}")
            if _temporary_files(self.temporary) != files:
                self.stop("writes a file")
            after = _variables()
            for variable in _changes(before, after):
                if variable in self.touched or self.varies(before.get(variable)):
                    self.stop(f"changes ${variable}")
        finally:
            self.importing = ""
        if self.culprit and self.will_retry:
            raise Done
        if not self.obstacle:
            self.environment = {**self.environment, **_changes(before, after)}
            self.state = self.process_state()
            self.steps.append([name, {k: v for k, v in own.items() if not self.varies(v)}])
            if not _is_standard(place):
                self.installed.append(self.steps[-1])
            if self.wanted is not None and self.is_served(is_loaded=False):
                raise Done
        return module

    def is_served(self, is_loaded: bool) -> bool:
        """Whether the template's packages were imported here in the same order and the same way.

        A module of the standard library that the entry never asks for does no harm.
        """
        assert self.wanted is not None
        standard, installed = self.wanted
        return self.installed[: len(installed)] == installed and all(
            [name, variables] in self.steps
            or (name in sys.modules and not variables and not self.obstacle)
            or (is_loaded and name not in sys.modules and "." not in name)
            for name, variables in standard
        )

    def process_state(self) -> object:
        """What an import could notice, other than variables and files."""
        modules = {
            name: (id(module), *_settings(module))
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] not in self.own
        }
        path = [folder for folder in sys.path if not f"{folder}/".startswith(self.folder)]
        state = [modules, path, [*sys.meta_path], [*sys.argv], os.readlink("/proc/self/cwd")]
        if warnings := sys.modules.get("warnings"):
            state.append([*warnings.filters])
        if random := sys.modules.get("random"):
            state.append(random.getstate())
        if logging := sys.modules.get("logging"):
            loggers = [logging.root, *logging.root.manager.loggerDict.values()]
            settings = ((log, vars(log).get("level"), vars(log).get("handlers")) for log in loggers)
            state += [(log, level, [*sinks]) for log, level, sinks in settings if level or sinks]
        return state


def trace(job: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """With `wanted`, says whether that template serves the entry. Otherwise describes one."""
    watch = Watch(job["folder"], asked)
    is_served = False
    if not asked["can_fork"]:
        entry.load(job)
    elif watch.wanted is not None and watch.is_served(is_loaded=False):
        is_served = True
    else:
        watch.install()
        try:
            _import_what_a_call_starts_with(entry.load(job))
            is_served = watch.wanted is not None and watch.is_served(is_loaded=True)
        except Done:
            is_served = not watch.obstacle
        watch.is_own_turn = False
    folders = [*job["path"], *(path for path in sys.path if watch.is_own_file(path))]
    return {
        "is_served": is_served,
        "steps": watch.steps,
        "installed": watch.installed,
        "obstacle": watch.obstacle,
        "culprit": watch.culprit,
        "opened": sorted(watch.opened),
        "names": [] if watch.is_trusted else sorted(entry.own_names(folders)),
        "bytecode": _bytecode(watch) if watch.wanted is None else {},
    }


def _import_what_a_call_starts_with(function: Any) -> None:
    """Imports at the top of a function follow the module's own, with nothing between them."""
    if not isinstance(function, FunctionType):
        return
    if function.__code__.co_flags & 0x280:  # CO_COROUTINE or CO_ASYNC_GENERATOR
        importlib.import_module("asyncio")
    with suppress(OSError), open(function.__code__.co_filename, "rb") as file:
        tree: Any = compile(file.read(), file.name, "exec", ast.PyCF_ONLY_AST)
        name = function.__code__.co_name
        for node in next((n.body for n in tree.body if getattr(n, "name", "") == name), []):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                with suppress(Exception):  # A rollout will report it.
                    code = compile(ast.Module([node], []), file.name, "exec")
                    exec(code, function.__globals__, {})
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                return


def _bytecode(watch: Watch) -> dict[str, list[str]]:
    """For each own module, the file that Python would leave in `__pycache__`, as hex."""
    found = {}
    for module in list(sys.modules.values()):
        path = _attributes(module).get("__file__")
        if isinstance(path, str) and path.endswith(".py") and watch.is_own_file(path):
            with suppress(OSError, SyntaxError), open(path, "rb") as file:
                source, name = file.read(), path.removeprefix(watch.folder)
                head = importlib.util.MAGIC_NUMBER + CHECKED_HASH
                code = marshal.dumps(compile(source, path, "exec", dont_inherit=True))
                data = head + importlib.util.source_hash(source) + code
                found[name] = [importlib.util.cache_from_source(name), data.hex()]
    return found


def _place(top: str) -> str | None:
    """The file or folder of a top-level module, or None if there is no such module."""
    with suppress(ValueError, ImportError):
        if spec := importlib.util.find_spec(top):
            return spec.origin or next(iter(spec.submodule_search_locations or ()), "built-in")
    return None


def _is_standard(place: str) -> bool:
    is_in_library = place.startswith(os.path.dirname(os.__file__)) and "-packages" not in place
    return is_in_library or place in ("built-in", "frozen")


def _attributes(module: object) -> dict[str, Any]:
    """Read so that a lazy module stays unloaded."""
    with suppress(AttributeError, TypeError):
        return dict(object.__getattribute__(module, "__dict__"))
    return {}


def _settings(module: object) -> list[int]:
    """Identifies a module's public values, less the classes and functions that it loads lazily."""
    attributes = _attributes(module)
    package = str(attributes.get("__name__")).partition(".")[0]
    is_lazy = "__getattr__" in attributes or hasattr(type(module), "__getattr__")

    def is_own_code(value: object) -> bool:
        is_code = issubclass(type(value), (type, FunctionType))
        home = value.__module__ if is_code else None
        return issubclass(type(value), ModuleType) or str(home).startswith(package)

    public = (value for name, value in attributes.items() if not str(name).startswith("_"))
    return [id(value) for value in public if not (is_lazy and is_own_code(value))]


def _variables() -> dict[str, str]:
    """Read past the patch that watches `os.environ`."""
    data = vars(os.environ)["_data"]
    return {os.fsdecode(name): os.fsdecode(value) for name, value in data.items()}


def _changes(before: dict[str, Any], after: dict[str, str]) -> dict[str, Any]:
    names = sorted({*before, *after})
    return {name: after.get(name) for name in names if before.get(name) != after.get(name)}


def _temporary_files(folders: list[str]) -> list[object]:
    """What a template wrote there would be missing in its forks."""
    return [sorted(os.listdir(folder)) for folder in folders]
