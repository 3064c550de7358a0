"""Imports an entry's packages once, in a confined process that rollouts are then forked from."""

from __future__ import annotations

import gc
import importlib
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

# Nearly every rollout loads these later: for a socket's host name, and for its own traceback.
ALWAYS = ("encodings.idna", "traceback")
COMPLETION = {
    "choices": [{"message": {"role": "assistant", "content": ""}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 0, "prompt_tokens_details": {}, "completion_tokens_details": {}},
}

generators: list[Any] = []  # each `random.Random` that a package made


def preload(path: list[str], steps: str) -> None:
    """Repeats the imports that `trace` found, each with the variables that the agent had set."""
    held = resources()
    sys.path[:0] = path
    for name, variables in json.loads(steps):
        before = {variable: os.environ.get(variable) for variable in variables}
        _set_variables(variables)
        importlib.import_module(name)
        _set_variables(before)  # The agent sets them again, in each fork.
    for name in ALWAYS:
        importlib.import_module(name)
    if "openai" in sys.modules:
        with suppress(Exception):
            _warm_up_openai(sys.modules["openai"])
    for folder in path:
        sys.path.remove(folder)
        sys.path_importer_cache.pop(folder, None)
    if gained := gained_resources(held):
        raise RuntimeError(f"the packages hold {gained}")
    if random := sys.modules.get("random"):  # It seeds its own generator after a fork.
        found = (item for item in gc.get_objects() if type(item) is random.Random)
        generators.extend(item for item in found if item is not random.seed.__self__)
    sys.stdout.flush()
    gc.freeze()  # Collections in a fork would otherwise touch, and so copy, every page.


def reseed() -> None:
    """Otherwise every fork would draw the same numbers."""
    for generator in generators:
        generator.seed()
    for module in ("numpy.random", "torch"):
        if module in sys.modules:
            sys.modules[module].seed()


def resources() -> dict[str, int]:
    """Counts what a fork would lose, or would share with other forks."""
    with open("/proc/self/maps") as maps:
        shared = maps.read().count(" rw-s ")
    children = 0
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        children = 1
    return {
        "an open file": len(os.listdir("/proc/self/fd")),
        "a thread": len(os.listdir("/proc/self/task")),
        "a process": children,
        "shared memory": shared,
    }


def gained_resources(before: Mapping[str, int]) -> str:
    if resources() != before:
        gc.collect()
        # A library that is ready for forks, such as OpenBLAS, stops its threads at one.
        if (pid := os.fork()) == 0:
            os._exit(0)
        os.waitpid(pid, 0)
    return " and ".join(kind for kind, count in resources().items() if count > before[kind])


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _warm_up_openai(openai: Any) -> None:
    """The client builds its reply types and imports more on first use, for 100 ms or more.

    This uses clients of its own, and leaves only the package's caches behind.
    """
    http = sys.modules.get("httpx2") or sys.modules["httpx"]
    openai.OpenAI(api_key="none").close()
    offline = http.Client(
        transport=http.MockTransport(lambda _: http.Response(200, json=COMPLETION))
    )
    with openai.OpenAI(api_key="none", http_client=offline) as client:
        client.chat.completions.create(model="none", messages=[{"role": "user", "content": ""}])
    sys.modules["anyio"].get_available_backends()  # This imports them, for the async client.
