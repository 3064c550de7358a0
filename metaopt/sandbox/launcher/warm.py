"""Work done once before forking, which every job would otherwise repeat."""

from __future__ import annotations

import _imp
import errno
import functools
import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

LAZY_IN_OPENAI = ("openai.resources", "encodings.idna", "anyio._backends._asyncio")
COMPLETION = {
    "choices": [{"message": {"role": "assistant", "content": ""}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 0, "prompt_tokens_details": {}, "completion_tokens_details": {}},
}

allowed: list[str] = []  # while packages are imported, the only places that they may open
compiled: dict[bytes, CodeType] = {}  # by source, so an edited file is never taken for its original
_compile_afresh: Callable[..., CodeType] = SourceFileLoader.source_to_code


def preload(names: list[str], readable: list[str] | None) -> None:
    """Imports modules, and compiles the source files that are named by their paths."""
    with _opening_only(readable):
        for name in (*names, *(LAZY_IN_OPENAI if "openai" in names else ())):
            with suppress(BaseException):  # the job's own import will report it
                (_compile if name.startswith("/") else importlib.import_module)(name)
        if "openai" in sys.modules:
            with suppress(Exception):
                _rehearse_openai(sys.modules["openai"])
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
    SourceFileLoader.source_to_code = _source_to_code  # type: ignore[assignment,method-assign]


def _source_to_code(loader: Any, source: Any, path: str, *more: Any, **options: Any) -> CodeType:
    if isinstance(source, bytes) and not options and (code := compiled.get(source)):
        # As importlib does for a .pyc that was moved.
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
        return code
    return _compile_afresh(loader, source, path, *more, **options)


@functools.cache
def _rehearse_openai(openai: Any) -> None:
    """The client builds its reply types and loads certificates on first use, for 100 ms or more."""
    http = sys.modules.get("httpx2") or sys.modules["httpx"]
    transports = sys.modules[http.HTTPTransport.__init__.__module__]
    transports.create_ssl_context = functools.cache(transports.create_ssl_context)  # type: ignore[attr-defined]
    openai.OpenAI(api_key="none").close()
    nowhere = http.Client(
        transport=http.MockTransport(lambda _: http.Response(200, json=COMPLETION))
    )
    with openai.OpenAI(api_key="none", http_client=nowhere) as client:
        client.chat.completions.create(model="none", messages=[{"role": "user", "content": ""}])
