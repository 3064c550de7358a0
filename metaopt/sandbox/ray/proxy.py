"""A rollout's model calls, which its node hands to the driver and never makes itself."""

from __future__ import annotations

import asyncio
import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metaopt.errors import RequestRejected
from metaopt.gateway import Client
from metaopt.sandbox import Finished
from metaopt.sandbox.backend import LauncherLost


class CallRequest(NamedTuple):
    id: str
    endpoint: str
    body: str


class CallCancelled(NamedTuple):
    id: str


class CallResult(NamedTuple):
    id: str
    result: dict[str, Any] | RequestRejected


class RolloutEnded(NamedTuple):
    finished: Finished
    rejection: str
    missed_a_reply: bool


Event = CallRequest | CallCancelled | RolloutEnded | LauncherLost


@dataclass
class ProxyClient(Client):
    models: list[str]
    events: asyncio.Queue[Event] = field(default_factory=asyncio.Queue)
    _replies: dict[str, asyncio.Future[CallResult]] = field(default_factory=dict)

    def model_names(self) -> list[str]:
        return self.models

    async def request(self, endpoint: str, body: Mapping[str, Any]) -> dict[str, Any]:
        request = CallRequest(uuid.uuid4().hex, endpoint, json.dumps(body))
        self._replies[request.id] = asyncio.get_running_loop().create_future()
        self.events.put_nowait(request)
        try:
            with self._clock():
                result = (await self._replies[request.id]).result
        except asyncio.CancelledError:
            self.events.put_nowait(CallCancelled(request.id))
            raise
        finally:
            del self._replies[request.id]
        if isinstance(result, RequestRejected):
            raise result
        return result

    def deliver(self, reply: CallResult) -> None:
        if (waiting := self._replies.get(reply.id)) and not waiting.done():
            waiting.set_result(reply)
