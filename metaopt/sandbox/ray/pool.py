"""One worker for each rollout in flight. Ray places them, and restarts those that die."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import ray
from ray.exceptions import ActorDiedError, RayActorError, RayError, RayTaskError

from metaopt.concurrency import cancel_all
from metaopt.errors import InputError, MetaoptError
from metaopt.formatting import duration
from metaopt.sandbox.backend import LauncherLost
from metaopt.sandbox.ray.setup import Setup
from metaopt.sandbox.ray.trees import SharedTree
from metaopt.sandbox.ray.worker import RolloutRequest, Worker
from metaopt.text import clip

log = logging.getLogger("metaopt")

Handle = Any  # Ray's proxy for a Worker
FOREVER = -1
WARN_AFTER = 30  # seconds
CLOSE_SECONDS = 3


class WorkerPool:
    def __init__(
        self, setup: Setup, baseline: SharedTree, reservation: Mapping[str, Any], patience: float
    ) -> None:
        self._preparation = setup, baseline
        self._options = {**reservation, "max_restarts": FOREVER, "scheduling_strategy": "SPREAD"}
        self._actor = ray.remote(Worker)
        self._patience = patience
        self._workers: list[Handle] = []
        self._opened: set[Handle] = set()
        self._working: set[Handle] = set()  # idle or busy, as far as is known
        self._idle: asyncio.Queue[Handle | MetaoptError] = asyncio.Queue()
        self._wanted = 0
        self._background: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._in_background(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_all(self._background)
        closing = [worker.close.remote() for worker in self._opened]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*closing, return_exceptions=True), CLOSE_SECONDS)
        for worker in self._workers:
            ray.kill(worker)

    @asynccontextmanager
    async def running(self, rollout: RolloutRequest) -> AsyncIterator[Handle]:
        """A worker that has begun the rollout. An error in the block aborts it."""
        self._wanted += 1
        try:
            if self._wanted > len(self._workers):
                self._add()
            worker = await self._begin(rollout)
            try:
                yield worker
            except BaseException:
                self._in_background(self._prepare(worker))
                raise
            self._idle.put_nowait(worker)
        finally:
            self._wanted -= 1

    def _add(self) -> None:
        try:
            self._workers.append(self._actor.options(**self._options).remote())
        except ValueError as error:
            raise InputError(f"search.resources: {error}") from None
        self._in_background(self._prepare(self._workers[-1]))

    async def _begin(self, rollout: RolloutRequest) -> Handle:
        """A worker that died while it was idle is passed over, and costs the rollout no try."""
        while True:
            worker = await self._idle.get()
            if isinstance(worker, MetaoptError):
                self._idle.put_nowait(worker)  # for the other rollouts that wait
                raise worker
            begun = worker.begin.remote(rollout)
            try:
                await begun
                return worker
            except BaseException as error:
                self._in_background(self._prepare(worker, after=begun))
                if not isinstance(error, RayActorError | LauncherLost):
                    raise

    async def _prepare(self, worker: Handle, after: Any = None) -> None:
        self._working.discard(worker)
        if after:  # Ray does not keep the calls to an async actor in order
            with suppress(RayError):
                await after
        try:
            await worker.prepare.options(max_task_retries=FOREVER).remote(*self._preparation)
        except RayError as error:
            self._idle.put_nowait(_explain(error))
        else:
            self._opened.add(worker)
            self._working.add(worker)
            self._idle.put_nowait(worker)

    async def _watch(self) -> None:
        """An outage is time in which rollouts wait, and no worker is working."""
        served, told = time.monotonic(), False
        while (outage := time.monotonic() - served) < self._patience:
            if outage > WARN_AFTER and not told:
                log.warning("No Ray worker is free. Waiting up to %s.", duration(self._patience))
                told = True
            await asyncio.sleep(min(1, self._patience))
            if self._working or not self._wanted:
                served, told = time.monotonic(), False
        self._idle.put_nowait(
            MetaoptError(
                f"Ray has had no worker for {duration(outage)} (search.patience). Bring up a node"
                " with search.resources free, and run the command again: nothing is lost."
            )
        )

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)


def _explain(error: RayError) -> MetaoptError:
    if isinstance(error, RayTaskError) and isinstance(error.cause, MetaoptError):
        return error.cause
    died = isinstance(error, ActorDiedError)
    fix = "\nInstall metaopt, with its `ray` extra, on every node." if died else ""
    return MetaoptError(f"search.ray: a worker could not start: {clip(str(error), 2000)}{fix}")
