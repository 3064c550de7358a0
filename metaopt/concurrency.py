"""Running coroutines together, so that none outlives its caller."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    pending = list(tasks)
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)


async def gather(*work: Awaitable[T]) -> list[T]:
    """The first error cancels the rest, and is raised as itself rather than in a group."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel_all(tasks)
        raise


async def first(*work: Awaitable[Any]) -> Any:
    """The result of whichever ends first; the earlier argument wins a tie."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        await cancel_all(tasks)


async def map_limited(
    work: Callable[[Item], Awaitable[T]], items: Iterable[Item], limit: int
) -> list[T]:
    """In order, with at most `limit` coroutines alive however many items there are."""
    queue = enumerate(items)
    results: dict[int, T] = {}

    async def lane() -> None:
        for index, item in queue:
            results[index] = await work(item)

    await (lane() if limit == 1 else gather(*(lane() for _ in range(limit))))
    return [results[index] for index in range(len(results))]
