"""Loads a Python entry in a confined fork, and calls it or finds out what it imports."""

from __future__ import annotations

import ast
import importlib
import inspect
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from .results import answer_text, finished, grade_json


def answer(job: dict[str, Any], text: str) -> str:
    _reset_inherited_state(job["path"])
    sys.path[:0] = job["path"]
    if job["call"] == "package":
        return _next_package(job["entry"], json.loads(text))
    function = _load(job["entry"])
    if job["call"] == "imports":
        return json.dumps(list(dict.fromkeys(_imports(job["folder"], function))))
    if job["call"] == "arguments":
        return grade_json(finished(function(*json.loads(text))))
    return answer_text(finished(function(json.loads(text) if _wants_data(function) else text)))


def _load(entry: str) -> Any:
    module, _, name = entry.partition(":")
    target: Any = importlib.import_module(module.removesuffix(".py").replace("/", "."))
    for part in name.split("."):
        target = getattr(target, part)
    return target


def _reset_inherited_state(path: list[str]) -> None:
    """Leaves the process as a fresh interpreter would be, in the ways that an agent can tell."""
    tempfile.tempdir = None
    for folder in path:
        with suppress(FileNotFoundError, NotADirectoryError):
            for file in os.listdir(folder):  # noqa: PTH208  (a fork pays for each page that it touches)
                if (name := file.removesuffix(".py")) in sys.modules and (
                    name != file or Path(folder, file, "__init__.py").exists()
                ):
                    for loaded in [m for m in sys.modules if m.partition(".")[0] == name]:
                        del sys.modules[loaded]
    for module in ("numpy.random", "torch"):
        if module in sys.modules:
            sys.modules[module].seed()


def _wants_data(function: Any) -> bool:
    """The input is text, unless the function's annotation asks for a dict or a list."""
    if inspect.isfunction(function) and not function.__annotations__:
        return False
    with suppress(ValueError, TypeError, StopIteration):
        hint = str(next(iter(inspect.signature(function).parameters.values())).annotation)
        name = hint.removeprefix("<class '").partition("[")[0].rpartition(".")[2].lower()
        return name.startswith(("dict", "list", "mapping", "sequence"))
    return False


class _Package(BaseException):
    """Stops the loading of an entry where it would import an installed package."""


def _next_package(entry: str, tried: list[str]) -> str:
    """The first installed package that `entry` needs and the launcher lacks, if there is one."""

    class Watch:
        @staticmethod
        def find_spec(name: str, path: object, target: object = None) -> None:
            spec = None if path or name in tried else PathFinder.find_spec(name)
            if spec and "-packages/" in (spec.origin or ""):
                raise _Package(name)

    sys.meta_path.insert(0, Watch)
    try:
        _load(entry)
    except _Package as package:
        return str(package)
    return ""


def _imports(folder: str, function: Any) -> Iterator[str]:
    """What is worth preloading: installed modules by name, and the entry's own by path."""
    files = {name: getattr(m, "__file__", None) or "" for name, m in list(sys.modules.items())}
    own = {name: file for name, file in files.items() if file.startswith(folder + os.sep)}
    own = {name: file for name, file in own.items() if "site-packages" not in file}
    packages = {name.partition(".")[0] for name in own}
    yield from (name for name in files if name.partition(".")[0] not in {*packages, "__main__"})
    yield from ["asyncio"] if inspect.iscoroutinefunction(function) else []
    for file in (file for file in own.values() if file.endswith(".py")):
        yield file
        for node in ast.walk(ast.parse(Path(file).read_bytes())):  # some imports run only later
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            yield from (name for name in names if name.partition(".")[0] not in packages)
