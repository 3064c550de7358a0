"""One model at one address: its key, its queue, and patience through its outages."""

from __future__ import annotations

import asyncio
import logging
import os
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

from metaopt.config import ModelConfig
from metaopt.errors import InputError, MetaoptError, ProviderError, RequestRejected
from metaopt.gateway.faults import Outage, read_reply
from metaopt.gateway.prices import find_price, is_loopback
from metaopt.text import scrub

T = TypeVar("T")
log = logging.getLogger("metaopt")

MOST_IN_FLIGHT = 512
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15.0  # seconds
INNOCENT_TRIES = 5
POISON_TRIES = 10  # further server errors for one request, each followed by a probe that succeeds


class Unreachable(Outage):
    """No connection was made, so nothing can have been billed."""


def key_variable(model: ModelConfig) -> str | None:
    """OpenAI's key is not sent to another company unless the config says so."""
    implied = is_loopback(model) or urlsplit(model.base_url).hostname == "api.openai.com"
    return model.api_key_env or ("OPENAI_API_KEY" if implied and not model.local else None)


def find_key(role: str, model: ModelConfig) -> str:
    variable = key_variable(model)
    key = os.environ.get(variable or "", "").strip()
    if variable and not key and not is_loopback(model):
        # A key pasted in place of its variable's name must not be echoed.
        name = variable if variable.isupper() else "that it names"
        raise InputError(
            f"models.{role}.api_key_env: the environment variable {name} is not set."
            " Export it, or name the variable that holds the key."
        )
    return key


class Window:
    """Calls in flight: halved when the provider pushes back, and regrown as it answers."""

    def __init__(self, most: int) -> None:
        self.size = float(most)
        self._most = most
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._cuts = 0

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
            cuts = self._cuts
            yield
            self.size = min(self.size + max(1 / self.size, 0.1), self._most)
        except Outage as outage:
            # Calls that were already in flight report the same overload, so it counts once.
            if outage.status in (429, 503, 529) and cuts == self._cuts:
                self._cuts += 1
                self.size = max(min(self.size, self._in_flight) / 2, 1.0)
            raise
        finally:
            self._in_flight -= not turn.cancelled()
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self._in_flight < int(self.size):
            if not (turn := self._waiting.popleft()).cancelled():
                self._in_flight += 1
                turn.set_result(None)


class Provider:
    def __init__(self, role: str, model: ModelConfig, key: str, proven: bool) -> None:
        import aiohttp  # a run with no model does without it

        self.role = role
        self.model = model
        self.price = find_price(model)
        self.window = Window(model.concurrency or MOST_IN_FLIGHT)
        self.speaks_responses = True
        self._key = key
        self._proven = proven  # it has answered before, so silence is an outage and not a typo
        self._answers = 0
        self._warned_at = -60.0
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=aiohttp.ClientTimeout(total=model.timeout, sock_connect=20),
            trust_env=not is_loopback(model),
        )

    @property
    def token_limit_field(self) -> str:
        host = urlsplit(self.model.base_url).hostname or ""
        return "max_completion_tokens" if "openai." in host else "max_tokens"

    async def close(self) -> None:
        await self._http.close()

    async def post(self, endpoint: str, request: str) -> dict[str, Any]:
        import aiohttp

        url = f"{self.model.base_url.rstrip('/')}/{endpoint}"
        body = aiohttp.StringPayload(request, content_type="application/json")
        try:
            async with self._http.post(url, data=body, allow_redirects=False) as reply:
                text = scrub(await reply.text("utf-8", errors="replace"), [self._key])
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(f"cannot connect ({error})") from None
        except TimeoutError:
            raise Outage(f"no whole reply within {self.model.timeout:g} s") from None
        except aiohttp.ClientError as error:
            raise Outage(f"the connection dropped ({type(error).__name__})") from None
        self._proven = True
        return read_reply(endpoint, reply.status, reply.headers, text)

    async def persist(
        self, send: Callable[[], Awaitable[T]], probe: Callable[[], Awaitable[object]]
    ) -> T:
        """Tries `send` until the provider answers, or has been silent for too long.

        `probe` sends a harmless request, which tells an outage from a request that breaks a server.
        """
        silent_since, answers, tries, failed_alone = time.monotonic(), self._answers, 0, 0
        while True:
            try:
                async with self.window.place():
                    result = await send()
            except ProviderError as error:
                raise self._stopped(str(error)) from None
            except Outage as outage:
                tries += 1
                if answers != self._answers:
                    silent_since, answers = time.monotonic(), self._answers
                suspect = outage.status == 500 and tries > INNOCENT_TRIES
                failed_alone = failed_alone + 1 if suspect and await _succeeds(probe) else 0
                if failed_alone >= POISON_TRIES:
                    raise RequestRejected(f"this request keeps failing: {outage}") from None
                silence = time.monotonic() - silent_since
                await asyncio.sleep(
                    FIRST_PAUSE if failed_alone else self._pause(outage, tries, silence)
                )
            else:
                self._answers += 1
                return result

    def _pause(self, outage: Outage, tries: int, silent_for: float) -> float:
        if isinstance(outage, Unreachable) and not self._proven and tries > 3:
            raise self._stopped(f"{outage}. Start the server, or fix `base_url`")
        patience = self.model.patience - silent_for
        if patience <= 0:
            raise self._stopped(f"no answer for {silent_for:.0f} s, past its `patience`: {outage}")
        if tries > 2 and time.monotonic() - self._warned_at > 60:
            self._warned_at = time.monotonic()
            log.warning("Waiting for models.%s: %s", self.role, outage)
        backoff = min(FIRST_PAUSE * 2 ** min(tries - 1, 10), LONGEST_PAUSE) * random.uniform(0.5, 1)
        return min(max(backoff, outage.wait or 0), patience)

    def _stopped(self, cause: str) -> ProviderError:
        where = urlsplit(self.model.base_url).netloc.rpartition("@")[2]
        unsent = "" if self._key or "key" not in cause else " No key was sent: set `api_key_env`."
        return ProviderError(f"models.{self.role} ({self.model.name} at {where}): {cause}.{unsent}")


async def _succeeds(probe: Callable[[], Awaitable[object]]) -> bool:
    try:
        await probe()
    except (Outage, MetaoptError):
        return False
    return True
