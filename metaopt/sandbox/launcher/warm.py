"""Work done once before forking, which every job would otherwise repeat."""

from __future__ import annotations

import errno
import functools
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import machinery
from pathlib import Path
from types import CodeType
from typing import Any

LAZY_IN_OPENAI = ("openai.resources", "encodings.idna")
COMPLETION = {
    "choices": [{"message": {"role": "assistant", "content": ""}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 0, "prompt_tokens_details": {}, "completion_tokens_details": {}},
}

allowed: list[str] = []  # while packages are imported, the only places that they may open
compiled: dict[bytes, CodeType] = {}  # by source, so an edited file is never taken for its original


def preload(names: list[str], readable: list[str] | None) -> None:
    """Imports modules, and compiles the source files that are named by their paths."""
    with _opening_only(readable):
        for name in (*names, *(LAZY_IN_OPENAI if "openai" in names else ())):
            with suppress(BaseException):  # the job's own import will report it
                (_compile if name.startswith("/") else importlib.import_module)(name)
        if "openai" in sys.modules:
            with suppress(Exception):
                _warm_up_openai(sys.modules["openai"])
    gc.freeze()  # collections in a fork would otherwise touch, and so copy, every page


@contextmanager
def _opening_only(readable: list[str] | None) -> Iterator[None]:
    """Landlock would bind the launcher for good. Yet a package may load a `.env` on import."""
    if readable is not None:
        _watch_opens()
        allowed.extend(f"{os.path.realpath(path)}/" for path in readable)
    try:
        yield
    finally:
        allowed.clear()


@functools.cache
def _watch_opens() -> None:
    def watch(event: str, details: tuple[Any, ...]) -> None:
        if allowed and event == "open" and not isinstance(details[0], int):
            path = os.path.realpath(os.fsdecode(details[0]))
            if not f"{path}/".startswith(tuple(allowed)):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    sys.addaudithook(watch)


def _compile(path: str) -> None:
    """Checkouts hold no bytecode, so each job would compile all of the agent, edited or not."""
    source = Path(path).read_bytes()
    compiled[source] = compile(source, path, "exec", dont_inherit=True)
    _install_loader()


class PrecompiledLoader(machinery.SourceFileLoader):
    """Loads a file without compiling it, if its source was compiled before the fork."""

    def get_code(self, fullname: str) -> CodeType | None:
        if "-packages/" not in self.path and (code := compiled.get(self.get_data(self.path))):
            return _moved(code, self.path)
        return super().get_code(fullname)


@functools.cache
def _install_loader() -> None:
    hook = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (PrecompiledLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    sys.path_hooks.insert(0, hook)


def _moved(code: CodeType, path: str) -> CodeType:
    """The same code, as if it had been compiled from `path`."""
    if code.co_filename == path:
        return code
    inner = (_moved(c, path) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=path, co_consts=tuple(inner))


@functools.cache
def _warm_up_openai(openai: Any) -> None:
    """The client builds its reply types and imports more on first use, for 100 ms or more."""
    http = sys.modules.get("httpx2") or sys.modules["httpx"]
    openai.OpenAI(api_key="none").close()
    offline = http.Client(
        transport=http.MockTransport(lambda _: http.Response(200, json=COMPLETION))
    )
    with openai.OpenAI(api_key="none", http_client=offline) as client:
        client.chat.completions.create(model="none", messages=[{"role": "user", "content": ""}])
    sys.modules["anyio"].get_available_backends()  # This imports them, for the async client.
