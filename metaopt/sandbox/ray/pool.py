"""One slot for each rollout in flight. Ray places them, and restarts those that die."""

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
from metaopt.sandbox.ray.parcels import Parcel
from metaopt.sandbox.ray.setup import Setup
from metaopt.sandbox.ray.slot import Order, Slot
from metaopt.sandbox.remote import LauncherLost
from metaopt.text import clip, duration

log = logging.getLogger("metaopt")

Handle = Any  # Ray's proxy for a Slot
FOREVER = -1
SILENT_WAIT = 30  # seconds
CLOSING = 3


class Pool:
    def __init__(
        self, setup: Setup, baseline: Parcel, reservation: Mapping[str, Any], patience: float
    ) -> None:
        self._preparation = setup, baseline
        self._options = {**reservation, "max_restarts": FOREVER, "scheduling_strategy": "SPREAD"}
        self._actor = ray.remote(Slot)
        self._patience = patience
        self._slots: list[Handle] = []
        self._opened: set[Handle] = set()
        self._working: set[Handle] = set()  # idle or busy, as far as is known
        self._idle: asyncio.Queue[Handle | MetaoptError] = asyncio.Queue()
        self._wanted = 0
        self._chores: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._in_background(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_all(self._chores)
        closing = [slot.close.remote() for slot in self._opened]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*closing, return_exceptions=True), CLOSING)
        for slot in self._slots:
            ray.kill(slot)

    @asynccontextmanager
    async def running(self, order: Order) -> AsyncIterator[Handle]:
        """A slot that has begun the rollout. An error in the block aborts it."""
        self._wanted += 1
        try:
            if self._wanted > len(self._slots):
                self._add()
            slot = await self._begin(order)
            try:
                yield slot
            except BaseException:
                self._in_background(self._prepare(slot))
                raise
            self._idle.put_nowait(slot)
        finally:
            self._wanted -= 1

    def _add(self) -> None:
        try:
            self._slots.append(self._actor.options(**self._options).remote())
        except ValueError as error:
            raise InputError(f"search.resources: {error}") from None
        self._in_background(self._prepare(self._slots[-1]))

    async def _begin(self, order: Order) -> Handle:
        """A slot that died while it was idle is passed over, and costs the rollout no try."""
        while True:
            slot = await self._idle.get()
            if isinstance(slot, MetaoptError):
                self._idle.put_nowait(slot)  # for the other rollouts that wait
                raise slot
            begun = slot.begin.remote(order)
            try:
                await begun
                return slot
            except BaseException as error:
                self._in_background(self._prepare(slot, after=begun))
                if not isinstance(error, RayActorError | LauncherLost):
                    raise

    async def _prepare(self, slot: Handle, after: Any = None) -> None:
        self._working.discard(slot)
        if after:  # Ray does not keep the calls to an async actor in order
            with suppress(RayError):
                await after
        try:
            await slot.prepare.options(max_task_retries=FOREVER).remote(*self._preparation)
        except RayError as error:
            self._idle.put_nowait(_explain(error))
        else:
            self._opened.add(slot)
            self._working.add(slot)
            self._idle.put_nowait(slot)

    async def _watch(self) -> None:
        """An outage is time in which rollouts wait, and no slot is working."""
        served, told = time.monotonic(), False
        while (outage := time.monotonic() - served) < self._patience:
            if outage > SILENT_WAIT and not told:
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

    def _in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)


def _explain(error: RayError) -> MetaoptError:
    if isinstance(error, RayTaskError) and isinstance(error.cause, MetaoptError):
        return error.cause
    fix = "\nInstall metaopt, with its `ray` extra, on every node." * isinstance(
        error, ActorDiedError
    )
    return MetaoptError(f"search.ray: a worker could not start: {clip(str(error), 2000)}{fix}")
