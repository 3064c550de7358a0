"""Running coroutines together, so that none outlives its caller."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

TICK = 0.25  # seconds between two readings of an AwakeClock
PAUSE = 1.0  # seconds; a longer gap between two readings means that nothing was running
IDLE_SECONDS = 1.0  # after which a thread with no work ends


class AwakeClock:
    """Seconds since its start, less any for which the machine stood still. Read it every TICK."""

    def __init__(self) -> None:
        self._seconds, self._read_at = 0.0, time.monotonic()

    def read(self) -> float:
        now = time.monotonic()
        gap, self._read_at = now - self._read_at, now
        self._seconds += gap if gap < PAUSE else TICK
        return self._seconds


@asynccontextmanager
async def awake_timeout(seconds: float) -> AsyncIterator[None]:
    """As `asyncio.timeout`, on an AwakeClock."""
    loop, clock = asyncio.get_running_loop(), AwakeClock()
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        if (left := seconds - clock.read()) > 0:
            timer = loop.call_later(min(left, TICK), tick)
        else:
            deadline.reschedule(loop.time())

    async with asyncio.timeout(None) as deadline:
        timer = loop.call_later(min(seconds, TICK), tick)
        try:
            yield
        finally:
            timer.cancel()


class DaemonExecutor(ThreadPoolExecutor):
    """Runs each call at once in a daemon thread: an idle one, since a start makes the caller wait.

    Python cannot stop a thread. In a pool, one that is stuck would hold up later calls, and the
    process's exit too. The base class is the one that asyncio demands of a default executor.
    """

    def __init__(self) -> None:
        super().__init__()
        self._idle = threading.Semaphore(0)
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, daemon=True).start()
        self._calls.put((future, partial(function, *args, **kwargs)))
        return future

    def _serve(self) -> None:
        while True:
            try:
                _settle(*self._calls.get(timeout=IDLE_SECONDS))
            except Empty:
                if self._idle.acquire(blocking=False):  # If not, a call is on its way.
                    return
            else:
                self._idle.release()


def _settle(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except StopIteration:  # asyncio cannot deliver this error, and would wait for ever.
        future.set_exception(RuntimeError("the function raised StopIteration"))
    except BaseException as error:
        future.set_exception(error)


async def finish_in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Runs work in a thread. A thread cannot be stopped, so clean-up must wait for it."""
    running = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(running)
    finally:
        if not running.done():
            await asyncio.gather(running, return_exceptions=True)


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    pending = list(tasks)
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)


async def gather(*work: Awaitable[T]) -> list[T]:
    """Awaits all of `work`. The first error cancels the rest, and is raised as itself."""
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
    """The results in order, with at most `limit` coroutines alive however many items there are."""
    queue = enumerate(items)
    results: dict[int, T] = {}

    async def worker() -> None:
        for index, item in queue:
            results[index] = await work(item)

    await (worker() if limit == 1 else gather(*(worker() for _ in range(limit))))
    return [results[index] for index in range(len(results))]
