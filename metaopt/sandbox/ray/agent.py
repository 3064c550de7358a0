"""The driver's side of a rollout: it makes the model calls that the node passes on."""

from __future__ import annotations

import asyncio
import json
import logging
from dataclasses import dataclass, field

from ray.exceptions import RayError

from metaopt.concurrency import cancel_all, first
from metaopt.errors import RequestRejected
from metaopt.gateway import Caller
from metaopt.records import Assignment
from metaopt.sandbox import Finished
from metaopt.sandbox.backend import LauncherLost
from metaopt.sandbox.ray.pool import Handle, WorkerPool
from metaopt.sandbox.ray.proxy import CallCancelled, CallRequest, CallResult, RolloutEnded
from metaopt.sandbox.ray.task_files import SharedTasks
from metaopt.sandbox.ray.trees import SharedTrees
from metaopt.sandbox.ray.worker import RolloutRequest
from metaopt.text import clip

log = logging.getLogger("metaopt")


@dataclass
class RayAgent:
    pool: WorkerPool
    trees: SharedTrees
    tasks: SharedTasks = field(default_factory=SharedTasks)

    async def run(
        self, tree: str, text: str, caller: Caller, assignment: Assignment | None = None
    ) -> Finished:
        shared = assignment and self.tasks.of(assignment)
        rollout = RolloutRequest(self.trees.of(tree), text, caller.model_names(), shared)
        try:
            async with self.pool.running(rollout) as worker:
                return await CallForwarder(worker, caller).serve()
        except RayError as error:
            log.warning("A Ray worker was lost. Its rollout is not scored, and will run again.")
            raise LauncherLost(f"A Ray worker was lost: {clip(str(error), 600)}") from None


@dataclass
class CallForwarder:
    worker: Handle
    caller: Caller
    _calls: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    _fault: asyncio.Future[None] = field(default_factory=asyncio.Future)

    async def serve(self) -> Finished:
        """Calls that are still open at the end are cancelled, as the gateway expects."""
        try:
            done: Finished = await first(self._fault, self._listen())
            return done
        finally:
            await cancel_all(self._calls.values())

    async def _listen(self) -> Finished:
        while True:
            match event := await self.worker.next_event.remote():
                case CallRequest():
                    self._calls[event.id] = asyncio.create_task(self._answer(event))
                case CallCancelled():
                    self._calls[event.id].cancel()
                case RolloutEnded():
                    self.caller.rejection = event.rejection or self.caller.rejection
                    self.caller.missed_a_reply |= event.missed_a_reply
                    return event.finished
                case _:
                    raise event

    async def _answer(self, request: CallRequest) -> None:
        """A refusal is the agent's to handle. Any other error ends the rollout with no score."""
        try:
            try:
                response = await self.caller.request(request.endpoint, json.loads(request.body))
                reply = CallResult(request.id, response)
            except RequestRejected as refusal:
                reply = CallResult(request.id, refusal)
            await self.worker.deliver.remote(reply)
        except Exception as error:
            if not self._fault.done():
                self._fault.set_exception(error)
