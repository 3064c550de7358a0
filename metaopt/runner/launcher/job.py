"""What a forked child does: confine itself, then run a command or call a function."""

from __future__ import annotations

import ast
import asyncio
import importlib
import inspect
import json
import os
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from . import kernel

ANSWER = 3  # a function's result leaves by its own descriptor, so its prints cannot spoil it
NOT_STARTED = b"\0launcher: "  # opens the log when the fault is not the job's
LARGEST_FILE = 2**31
# Where Pydantic AI, LangChain and the OpenAI Agents SDK put the answer in what they return.
WRAPPED = {"AgentRunResult": "output", "AIMessage": "content", "RunResult": "final_output"}


def become(descriptors: list[int], settings: dict[str, Any]) -> NoReturn:
    order, stdin, output, log, *ruleset = descriptors
    status = 1
    try:
        os.dup2(log, 2)
        try:
            with os.fdopen(order, "rb") as pipe:
                job = json.load(pipe)
            _confine(job, settings, ruleset)
        except BaseException as error:
            os.write(2, NOT_STARTED + repr(error).encode())
            raise
        os.dup2(stdin, 0)
        os.dup2(output if job["command"] else log, 1)
        os.dup2(output, ANSWER, inheritable=False)
        os.closerange(ANSWER + 1, max(max(descriptors) + 1, 256))
        os.environ.update(job["env"])
        if job["command"]:
            _execute(job["command"])
        _call_function(job)
        status = 0
    except SystemExit as stop:
        print(f"The function called sys.exit({stop.code!r}) instead of returning.", file=sys.stderr)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
    finally:
        with suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _confine(job: dict[str, Any], settings: dict[str, Any], ruleset: list[int]) -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if sys.platform == "linux":
        kernel.adopt_orphans()  # so that all its descendants stay under it while it lives
        with suppress(OSError):
            os.nice(1)  # a busy job must not starve the process that would stop it
    if settings["namespaces"]:
        kernel.own_shared_memory(job["env"]["TMPDIR"])
    os.chdir(job["folder"])
    if settings["memory"]:
        _lower_limit(resource.RLIMIT_CORE, 0)
        _lower_limit(resource.RLIMIT_FSIZE, LARGEST_FILE)
        # A backstop between two checks of real use. Stacks count here, hence the slack.
        _lower_limit(resource.RLIMIT_DATA, 2 * settings["memory"] + 2**32)
    if settings["namespaces"]:
        _lower_limit(resource.RLIMIT_NPROC, 16384)
    if ruleset:
        kernel.restrict(ruleset[0])


def _lower_limit(kind: int, value: int) -> None:
    with suppress(ValueError, OSError):  # already lower
        resource.setrlimit(kind, (value, value))


def _execute(command: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv("/bin/sh", ["sh", "-c", command])


def _call_function(job: dict[str, Any]) -> None:
    _forget_the_parent(job["path"])
    function = _load(job["entry"], job["path"])
    text = sys.stdin.buffer.read().decode()
    if job["call"] == "imports":
        result: Any = list(dict.fromkeys(_imports(job["folder"])))
    elif job["call"] == "arguments":
        result = [_finish(function(*json.loads(text)))]
    else:
        result = _finish(function(json.loads(text) if _wants_data(function) else text))
        if field := WRAPPED.get(type(result).__name__):
            result = getattr(result, field)
    if result is None:
        raise TypeError(f"{job['entry']} returned None, and no answer")
    if not isinstance(result, str):
        result = json.dumps(result, ensure_ascii=False, default=_plain)
    with os.fdopen(ANSWER, "wb") as answer:
        answer.write(result.encode(errors="replace"))


def _load(entry: str, path: list[str]) -> Any:
    sys.path[:0] = path
    module, _, name = entry.partition(":")
    target: Any = importlib.import_module(module.removesuffix(".py").replace("/", "."))
    for part in name.split("."):
        target = getattr(target, part)
    return target


def _forget_the_parent(path: list[str]) -> None:
    """Leaves the process as a fresh interpreter would be, in the ways that an agent can tell."""
    tempfile.tempdir = None
    own = {
        found.stem
        for folder in map(Path, path)
        for found in (folder.iterdir() if folder.is_dir() else ())
        if found.suffix == ".py" or (found / "__init__.py").exists()
    }
    for name in own & sys.modules.keys():
        for loaded in [m for m in sys.modules if m.partition(".")[0] == name]:
            del sys.modules[loaded]
    for module in ("numpy.random", "torch"):
        if module in sys.modules:
            sys.modules[module].seed()


def _wants_data(function: Any) -> bool:
    """The input is text, unless the function's annotation asks for a dict or a list."""
    with suppress(ValueError, TypeError, StopIteration):
        hint = str(next(iter(inspect.signature(function).parameters.values())).annotation)
        name = hint.removeprefix("<class '").partition("[")[0].rpartition(".")[2].lower()
        return name.startswith(("dict", "list", "mapping", "sequence"))
    return False


def _finish(result: Any) -> Any:
    async def wait() -> Any:
        return await result

    return asyncio.run(wait()) if inspect.isawaitable(result) else result


def _plain(value: Any) -> Any:
    for method in ("model_dump", "tolist"):  # pydantic and numpy
        if hasattr(value, method):
            return getattr(value, method)()
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)


def _imports(folder: str) -> Iterator[str]:
    """The installed modules that loading the agent brought in, and those that it imports later."""
    files = {name: getattr(m, "__file__", None) or "" for name, m in list(sys.modules.items())}
    own = {name: file for name, file in files.items() if file.startswith(folder + os.sep)}
    own = {name: file for name, file in own.items() if "site-packages" not in file}
    packages = {name.partition(".")[0] for name in own}
    yield from (name for name in files if name.partition(".")[0] not in {*packages, "__main__"})
    for file in (file for file in own.values() if file.endswith(".py")):
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            yield from (name for name in names if name.partition(".")[0] not in packages)
