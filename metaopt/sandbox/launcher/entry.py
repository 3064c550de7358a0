"""Loads a Python entry and calls it, in a fresh interpreter or in a fork of a template."""

from __future__ import annotations

import importlib
import json
import os
import sys
from contextlib import suppress
from types import FunctionType
from typing import Any, NoReturn

from .results import answer_text, finished, grade_json


def main(described: str) -> NoReturn:
    """Starts a fresh interpreter's work. The agent's modules win over those loaded so far."""
    job = json.loads(described)
    for name in own_names(job["path"]) & sys.modules.keys() - {"__main__"}:
        for loaded in [module for module in sys.modules if module.partition(".")[0] == name]:
            del sys.modules[loaded]
    answer_and_exit(job)


def answer_and_exit(job: dict[str, Any]) -> NoReturn:
    """The result leaves by stdout, and prints by stderr, so that they cannot spoil it."""
    status = 1
    try:
        with os.fdopen(os.dup(1), "wb") as result:
            os.dup2(2, 1)
            result.write(_answer(job, sys.stdin.buffer.read().decode()).encode(errors="replace"))
        status = 0
    except SystemExit as stop:
        print(f"The function called sys.exit({stop.code!r}) instead of returning.", file=sys.stderr)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        import traceback

        traceback.print_exception(type(error), error, frames)
    finally:
        with suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _answer(job: dict[str, Any], text: str) -> str:
    if job["call"] == "trace":
        from .trace import trace

        return json.dumps(trace(job, json.loads(text)))
    function = load(job)
    if job["call"] == "arguments":
        given = json.loads(text)
        if given.get("workspace"):
            from pathlib import Path

            given["workspace"] = Path(given["workspace"])
        return grade_json(finished(function(given.pop("task"), given.pop("answer"), **given)))
    if _takes_several(function) and text.startswith("{"):
        result = finished(function(**json.loads(text)))
    else:
        result = finished(function(json.loads(text) if _wants_data(function) else text))
    return "" if result is None and job["call"] == "work" else answer_text(result)


def load(job: dict[str, Any]) -> Any:
    sys.path[:0] = job["path"]
    module, _, name = job["entry"].partition(":")
    target: Any = importlib.import_module(module.removesuffix(".py").replace("/", "."))
    for part in name.split("."):
        target = getattr(target, part[:-2])() if part.endswith("()") else getattr(target, part)
    return target


def own_names(path: list[str]) -> set[str]:
    """The modules and packages that lie in these folders."""
    names = set()
    for folder in path:
        with suppress(OSError):
            names |= {
                file.removesuffix(".py")
                for file in os.listdir(folder)
                if file.endswith(".py") or os.path.exists(f"{folder}/{file}/__init__.py")
            }
    return names


def _takes_several(function: Any) -> bool:
    """Whether it needs more than one argument, so that the input's fields are passed by name."""
    if isinstance(function, FunctionType) and not hasattr(function, "__wrapped__"):
        code = function.__code__
        if code.co_argcount + code.co_kwonlyargcount < 2:
            return False
    import inspect

    with suppress(ValueError, TypeError):
        needed = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        ]
        return len(needed) > 1
    return False


def _wants_data(function: Any) -> bool:
    """The input is text, unless the function's annotation asks for a dict or a list."""
    if isinstance(function, FunctionType) and not hasattr(function, "__wrapped__"):
        hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
        if all(hint in (str, "str") for hint in hints):
            return False
    import inspect  # It takes longer to import than a whole rollout's other overhead.

    with suppress(ValueError, TypeError, StopIteration):
        hint = str(next(iter(inspect.signature(function).parameters.values())).annotation)
        name = hint.removeprefix("<class '").partition("[")[0].rpartition(".")[2].lower()
        return name.startswith(("dict", "list", "mapping", "sequence"))
    return False
