"""Runs the event loop so that Ctrl-C and SIGTERM stop it cleanly."""

from __future__ import annotations

import asyncio
import errno
import gc
import resource
import signal
import sqlite3
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, TypeVar

from metaopt.callables import stable_identities
from metaopt.concurrency import DaemonExecutor
from metaopt.errors import Interrupted, MetaoptError
from metaopt.run.terminal import outliving_terminal

T = TypeVar("T")

OPEN_FILES = 4096
NEW_OBJECTS = 10_000  # between two garbage collections; about what 64 rollouts hold
SIGNAL_GRACE = 1.0  # Seconds until a loop that is too busy to handle a signal is interrupted.


def run_to_end(main: Coroutine[Any, Any, T]) -> T:
    """Runs `main`. On a signal, raises Interrupted after `main` has unwound."""
    _allow_more_files()
    try:
        guarded = _with_signal_handlers(main)
        with outliving_terminal(), _collecting_seldom():
            return _run_in_thread(guarded) if _in_a_loop() else asyncio.run(guarded)
    except (sqlite3.OperationalError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not (full or "disk" in str(error)):
            raise
        raise MetaoptError(
            f"The disk is full, or failing ({error}). Free some space and run the command again."
        ) from None


def _in_a_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False


def _run_in_thread(main: Coroutine[Any, Any, T]) -> T:
    """Runs the loop in a new thread: a notebook's own has a loop, and receives the interrupt."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(main)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


def _allow_more_files() -> None:
    """Raises the limit on open files, since each rollout holds several pipes and sockets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES), hard))


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """By default, a rollout's objects last long enough to set off collections of the whole heap."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, NEW_OBJECTS), *older)  # 0 turns the collector off.
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


async def _with_signal_handlers(main: Coroutine[Any, Any, T]) -> T:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    loop.set_default_executor(DaemonExecutor())
    received: list[int] = []
    assert task

    def cancel() -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        task.cancel()

    def on_signal(number: int, _: object) -> None:
        if received:  # a second Ctrl-C, or the timer, while something such as a download blocks
            raise Interrupted(received[0])
        received.append(number)
        signal.signal(signal.SIGALRM, on_signal)
        signal.setitimer(signal.ITIMER_REAL, SIGNAL_GRACE)
        loop.call_soon_threadsafe(cancel)

    with stable_identities(), ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, on_signal))
            restore.callback(signal.signal, signal.SIGALRM, signal.getsignal(signal.SIGALRM))
            restore.callback(lambda: received and signal.setitimer(signal.ITIMER_REAL, 0))
        try:
            return await main
        except asyncio.CancelledError:
            if received:
                raise Interrupted(received[0]) from None
            raise
