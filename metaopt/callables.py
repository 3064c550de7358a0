"""Python callables that a user passes in."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from inspect import getsource, isawaitable, iscoroutinefunction
from typing import Any


async def call_user(function: Callable[..., Any], *args: Any, threaded: bool = True) -> Any:
    """A user's function, sync or async, without blocking the other work."""
    if threaded and not iscoroutinefunction(function):
        result = await asyncio.to_thread(function, *args)
    else:
        result = function(*args)
    return await result if isawaitable(result) else result


def function_identity(function: Callable[..., Any] | None) -> str:
    """Its source where that can be read, so that a changed function does not inherit old scores."""
    try:
        return getsource(function) if function else ""
    except (OSError, TypeError):
        return getattr(function, "__qualname__", type(function).__qualname__)
