"""One model at one address: what it serves, and patience through its outages."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from metaopt.config import ModelConfig
from metaopt.errors import ProviderError, RequestRejected
from metaopt.gateway.address import Address, api_of, is_openai
from metaopt.gateway.faults import Outage, Refusal, Unreachable
from metaopt.gateway.prices import Pricing
from metaopt.gateway.protocols import Body, Endpoint
from metaopt.gateway.protocols.base import WRONG_SHAPE
from metaopt.gateway.reader import ReplyReader
from metaopt.gateway.window import Window

if TYPE_CHECKING:
    from metaopt.gateway.sdks import SdkClients

T = TypeVar("T")
log = logging.getLogger("metaopt")

MOST_IN_FLIGHT = 512
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15.0  # seconds
TRIES_BEFORE_CONTROLS = 3
# A request is to blame once it has failed so often in a row, each time beside a control that
# passed. A provider that fails half of all requests does that to about one in a million.
LONE_FAILURES = 10
LONE_FAILURES_WHEN_LATE = 2  # once the request has used up the provider's `patience`
LOSSES = {
    "stream": "a proxy may cut its long replies off",
    "cache_control": "conversations are not cached",
    "include": "its reasoning is not kept from turn to turn",
}


class Provider:
    def __init__(self, role: str, model: ModelConfig, key: str, has_answered: bool) -> None:
        from metaopt.gateway.transport import Transport  # A run with no model does without it.

        self.role = role
        self.model = model
        self.api = api_of(model)
        self.address = Address(role, model, key)
        self.pricing = Pricing(model)
        self.price = self.pricing.price
        self.window = Window(model.concurrency or MOST_IN_FLIGHT)
        self.served: set[Endpoint] = set()
        self.missing: set[Endpoint] = set()
        self.refused_fields: dict[Endpoint, set[str]] = defaultdict(set)
        self.streams_lack_usage = False
        self.outage: Outage | None = None  # that is being waited out
        self._has_answered = has_answered  # If so, silence is an outage and not a typo.
        self._answers = 0
        self._warned_at = -60.0
        self._warnings: set[str] = set()
        self._transport = Transport(self.address)

    def limit_field(self, route: Endpoint, stated_in: Body) -> str | None:
        """The name under which a token limit works here; by preference, the one in the request."""
        names = route.limit_fields[::-1] if is_openai(self.model) else route.limit_fields
        usable = [name for name in names if name not in self.refused_fields[route]]
        return next((name for name in usable if name in stated_in), usable[0] if usable else None)

    def note_refused(self, route: Endpoint, fields: set[str]) -> None:
        """The provider refuses or ignores these, so they are no longer sent."""
        self.refused_fields[route] |= fields
        for name in fields & LOSSES.keys():
            self.warn_once(f"it refuses `{name}`, so {LOSSES[name]}.")
        if route.limit_fields and not self.limit_field(route, {}):
            self.warn_once("it takes no token limit, so some dollars are kept for a long reply.")

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("models.%s: %s", self.role, message)

    async def close(self) -> None:
        await self._transport.close()

    async def post(self, route: Endpoint, request: Body, own: bool) -> Body:
        """One try. `own` requests are metaopt's, and go through the vendor's SDK."""
        sender = self._sdks if own else self._transport
        reader = ReplyReader(route, self.address.secrets)
        try:
            try:
                async with asyncio.timeout(self.model.timeout):
                    reply = await sender.post(route, request, reader)
            except TimeoutError:
                raise Outage(f"no whole reply within {self.model.timeout:g} s") from None
            except WRONG_SHAPE as error:
                raise Outage(f"the reply is not well-formed ({type(error).__name__})") from None
        except (Outage, Refusal) as fault:
            fault.began = reader.began
            self._has_answered |= fault.status is not None
            raise
        except ProviderError as error:
            raise self.stopped(str(error)) from None
        self._has_answered = True
        self.served.add(route)
        return reply

    async def persist(
        self, send: Callable[[], Awaitable[T]], control: Callable[[bool], Awaitable[bool]]
    ) -> T:
        """Tries `send` until the provider answers, or has been silent for too long.

        `control` tells an outage from a request that fails alone: it says whether another one is
        answered. That is a trivial request, or a real one when its argument is true.
        """
        started = silent_since = time.monotonic()
        answers, tries, alone = self._answers, 0, 0
        while True:
            try:
                async with self.window.place(may_shrink=not alone):
                    result = await send()
            except Outage as outage:
                tries += 1
                late = time.monotonic() - started > self.model.patience
                # A rate limit may let a small request through while it holds back a large one.
                throttled = outage.status == 429 or outage.wait is not None
                suspect = late or (tries > TRIES_BEFORE_CONTROLS and not throttled)
                suspect = suspect and not isinstance(outage, Unreachable)
                alone = alone + 1 if suspect and await control(False) else 0
                if alone >= (LONE_FAILURES_WHEN_LATE if late else LONE_FAILURES):
                    if await control(True):
                        cause = f"this request keeps failing while others work: {outage}"
                        raise RequestRejected(cause) from None
                    alone = 0
                if answers != self._answers:
                    silent_since, answers = time.monotonic(), self._answers
                silence = time.monotonic() - silent_since
                await asyncio.sleep(FIRST_PAUSE if alone else self._pause(outage, tries, silence))
            else:
                self._answers += 1
                self.outage = None
                return result

    def backoff(self, tries: int, outage: Outage) -> float:
        longest = min(FIRST_PAUSE * 2 ** min(tries - 1, 10), LONGEST_PAUSE)
        return min(max(longest * random.uniform(0.5, 1), outage.wait or 0), self.model.patience)

    def stopped(self, cause: str) -> ProviderError:
        unsent = " No key was sent: set `api_key_env`."
        unsent = unsent if "API key" in cause and not self.address.key else ""
        where = f"{self.model.name} at {self.address.host}"
        return ProviderError(f"models.{self.role} ({where}): {cause}.{unsent}")

    def _pause(self, outage: Outage, tries: int, silent_for: float) -> float:
        if isinstance(outage, Unreachable) and not self._has_answered and tries > 3:
            raise self.stopped(f"{outage}. Start the server, or fix `base_url`")
        patience = self.model.patience - silent_for
        if patience <= 0:
            raise self.stopped(f"no answer for {silent_for:.0f} s, past its `patience`: {outage}")
        self.outage = outage if tries > 2 else self.outage
        if tries > 2 and time.monotonic() - self._warned_at > 60:
            self._warned_at = time.monotonic()
            log.warning("Waiting for models.%s: %s", self.role, outage)
        return min(self.backoff(tries, outage), patience)

    @cached_property
    def _sdks(self) -> SdkClients:
        from metaopt.gateway.sdks import SdkClients  # Their HTTP library is slow to import.

        return SdkClients(self.address, self._transport)
