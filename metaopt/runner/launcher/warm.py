"""Work done once before forking, which every job would otherwise repeat."""

from __future__ import annotations

import functools
import gc
import importlib
import sys
from contextlib import suppress
from typing import Any

LAZY_IN_OPENAI = ("openai.resources", "encodings.idna", "anyio._backends._asyncio")
COMPLETION = {
    "choices": [{"message": {"role": "assistant", "content": ""}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 0, "prompt_tokens_details": {}, "completion_tokens_details": {}},
}


def preload(modules: list[str]) -> None:
    lazy = LAZY_IN_OPENAI if "openai" in modules else ()
    for name in (*modules, *lazy):
        with suppress(BaseException):  # the job's own import will report it
            importlib.import_module(name)
    if "openai" in sys.modules:
        with suppress(Exception):
            _rehearse_openai(sys.modules["openai"])
    gc.collect()
    gc.freeze()  # collections in a fork would otherwise touch, and so copy, every page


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
