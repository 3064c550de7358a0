"""One party's use of the gateway: a rollout, a grading, an analysis or an edit."""

from __future__ import annotations

import asyncio
import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from metaopt.chat import Message, Reply, content_text
from metaopt.concurrency import gather
from metaopt.config import ModelConfig
from metaopt.errors import ContextOverflow, RequestRejected
from metaopt.gateway.address import is_vendors
from metaopt.gateway.core import Gateway
from metaopt.gateway.ledger import ModelRequest
from metaopt.gateway.prices import token_counts, tokens_in
from metaopt.gateway.protocols import CHAT, ENDPOINTS, GEMINI, MESSAGES, Body, Endpoint, ModelApi
from metaopt.gateway.protocols.base import well_formed, without
from metaopt.gateway.protocols.bridge import ReasoningMemory
from metaopt.gateway.protocols.chat import OpenAIEndpoint
from metaopt.gateway.protocols.gemini import GeminiEndpoint
from metaopt.gateway.protocols.params import with_params
from metaopt.reasoning import without_leading_reasoning
from metaopt.store.calls import Answer, CallKey

# Streams are rebuilt from whole replies; the rest could route a request to another model.
DROPPED_FIELDS = {
    *("stream", "stream_options", "background", "models", "route", "provider", "fallbacks"),
    *("api_base", "api_key", "base_url", "custom_llm_provider", "preset"),
}
# These name a session, so they differ when the same rollout is run again.
SESSION_FIELDS = ("metadata", "client_metadata", "prompt_cache_key")
MOST_CHOICES = 128


class Overrun(RequestRejected):
    """The caller is past its cap on calls or tokens."""


@dataclass(kw_only=True)
class Client(ABC):
    """As much of a caller as the HTTP server and the sandbox need."""

    rejection: str = ""  # the last request that a provider refused, and why
    missed_a_reply: bool = False  # It gave up on a slow reply just as that was sent.
    fault: asyncio.Future[Exception] = field(default_factory=asyncio.Future)  # ends its process
    _waiting: int = 0
    _waiting_since: float = 0.0
    _waited: float = 0.0

    @property
    def waited(self) -> float:
        """Seconds during which some call of its own was with the gateway."""
        return self._waited + (time.monotonic() - self._waiting_since if self._waiting else 0)

    @abstractmethod
    def model_names(self) -> list[str]: ...

    @abstractmethod
    async def request(self, endpoint: str, body: Mapping[str, Any]) -> dict[str, Any]: ...

    @contextmanager
    def _clock(self) -> Iterator[None]:
        if not self._waiting:
            self._waiting_since = time.monotonic()
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._waited += time.monotonic() - self._waiting_since


@dataclass
class Caller(Client):
    gateway: Gateway
    scope: str  # calls are recorded under it, and replayed to the same scope after a restart
    roles: Set[str] | None = None  # the tables that are open to it; None is all
    fallback: str = "default"  # serves any other name
    share: str | None = None  # callers with one label share their deterministic replies
    by_turn: bool = False  # replay by position, for a conversation whose prompts may differ
    max_calls: float = float("inf")
    max_tokens: float = float("inf")
    services: Mapping[str, Callable[[str], Awaitable[str]]] = field(default_factory=dict)
    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0
    _seen: Counter[str] = field(default_factory=Counter)
    _reasoning: ReasoningMemory = field(default_factory=ReasoningMemory)

    def model_names(self) -> list[str]:
        return sorted(self.roles or self.gateway.providers)

    def config(self, role: str) -> ModelConfig:
        return self.gateway.provider(role).model

    async def chat(self, role: str, messages: Sequence[Message], **fields: Any) -> Reply:
        """metaopt's own call: written as for Chat Completions, and sent by the best protocol."""
        # A conversation will send this prompt again, and its replies may be long.
        if self.by_turn or "tools" in fields:
            fields = {"cache_control": {"type": "ephemeral"}, "stream": True} | fields
        given = {name: value for name, value in fields.items() if value is not None}
        body = {"model": role, "messages": list(messages), **given}
        choice = CHAT.chat_choices(await self._request(CHAT, body, own=True))[0]
        message, ending = choice["message"], str(choice.get("finish_reason"))
        text = without_leading_reasoning(content_text(message.get("content")))
        filtered = ending.startswith("content_filter") or bool(message.get("refusal"))
        return Reply(text.strip(), message, ending == "length", filtered)

    async def request(self, endpoint: str, body: Mapping[str, Any]) -> Body:
        """Another program's request, in any protocol, served by the model that the config pins."""
        return await self._request(ENDPOINTS[endpoint], body, own=False)

    async def _request(self, endpoint: Endpoint, body: Mapping[str, Any], own: bool) -> Body:
        name = str(body.get("model"))
        with self._clock():
            if endpoint is CHAT and name in self.services:
                return await self._serve(dict(body))
            provider = self.gateway.provider(self._role(name, endpoint))
            with well_formed("the request"):
                request = endpoint.pin(without(body, *DROPPED_FIELDS), provider.model.name)
                request = self._reasoning.restore(endpoint, request)
                if isinstance(endpoint, ModelApi):
                    request = with_params(endpoint, request, provider.model.params)
            call = partial(self._call, provider.role, endpoint, own, bool(body.get("stream")))
            reply = await (_all_choices(call, request) if endpoint is CHAT else call(request))
            self._reasoning.remember(endpoint, reply)
            return reply

    async def _serve(self, request: Body) -> Body:
        """A service of the fitness, which answers, and is traced, like a model."""
        name, messages = request["model"], request.get("messages")
        if not (isinstance(messages, list) and messages and isinstance(messages[-1], dict)):
            raise RequestRejected("`messages` must be a list of messages")
        key = self._admit(name, CHAT, request).key._replace(shared_key=None)
        text = await self.services[name](content_text(messages[-1].get("content")))
        choice = {"index": 0, "message": {"role": "assistant", "content": text}}
        head = {"id": key.key, "object": "chat.completion", "created": 0, "model": name}
        response = head | {"choices": [choice | {"finish_reason": "stop"}]}
        self.gateway.note(key, request, Answer(response, 0))
        return response

    def _role(self, asked: str, endpoint: Endpoint) -> str:
        tables = self.gateway.providers
        roles = [role for role in tables if self.roles is None or role in self.roles]
        if asked in roles:
            return asked
        fitting = [role for role in roles if tables[role].model.name == asked]
        if not fitting and not isinstance(endpoint, OpenAIEndpoint):  # It cannot be translated.
            api = GEMINI if isinstance(endpoint, GeminiEndpoint) else MESSAGES
            fitting = [role for role in roles if is_vendors(tables[role].model, api)]
        return fitting[0] if fitting and self.fallback not in fitting else self.fallback

    async def _call(
        self, role: str, endpoint: Endpoint, own: bool, streamed: bool, request: Body
    ) -> Body:
        asked = self._admit(role, endpoint, request)._replace(own=own, streamed=streamed)
        answer = await self.gateway.answer(asked)
        self.tokens += sum(token_counts(endpoint, request, answer.response))
        self.dollars += answer.list_dollars
        return answer.response

    def _admit(self, role: str, endpoint: Endpoint, request: Body) -> ModelRequest:
        if self.calls >= self.max_calls:
            raise Overrun(f"more than {self.max_calls:,} model calls in one go (`max_calls`)")
        if self.tokens >= self.max_tokens:
            raise Overrun(f"more than {self.max_tokens:,} tokens in one go (`max_tokens`)")
        self.calls += 1
        text = json.dumps([role, endpoint.name, without(request, *SESSION_FIELDS)], sort_keys=True)
        digest = _digest(text)
        # Asking again is asking for another draw, so each repeat has a key of its own.
        self._seen[digest] += 1
        turn = f"turn {self.calls}" if endpoint is CHAT else f"turn {self.calls} {endpoint.name}"
        key = turn if self.by_turn else f"{digest} {self._seen[digest]}"
        is_shared = self.share is not None and endpoint.is_deterministic(request)
        shared = _digest(json.dumps([self.share, key])) if is_shared else None
        name = CallKey(self.scope, key, shared, role, endpoint.name)
        return ModelRequest(name, endpoint, request, tokens_in(text), own=False, streamed=False)


async def _all_choices(call: Callable[[Body], Awaitable[Body]], request: Body) -> Body:
    """Many servers refuse or ignore `n`, so missing choices are bought one by one."""
    wanted = request.get("n") or 1
    if not isinstance(wanted, int) or not 1 <= wanted <= MOST_CHOICES:
        raise RequestRejected(f"`n` must be a whole number from 1 to {MOST_CHOICES}")
    try:
        parts = [await call(request)]
    except RequestRejected as error:
        if wanted == 1 or isinstance(error, ContextOverflow | Overrun):
            raise
        parts = []
    single = without(request, "n")
    missing = wanted - sum(len(part["choices"]) for part in parts)
    if missing <= 0:
        return parts[0]
    parts += await gather(*(call(single) for _ in range(missing)))
    choices = [choice for part in parts for choice in part["choices"]]
    sent, received = map(sum, zip(*(token_counts(CHAT, single, p) for p in parts), strict=True))
    usage = {"prompt_tokens": sent, "completion_tokens": received}
    return parts[0] | {
        "choices": [choice | {"index": index} for index, choice in enumerate(choices)],
        "usage": usage | {"total_tokens": sent + received},
    }


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
