"""One party's use of the gateway: a rollout, a grading, an analysis or an edit."""

from __future__ import annotations

import asyncio
import hashlib
import json
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from metaopt.chat import Message, Reply, content_text
from metaopt.concurrency import gather
from metaopt.config import ModelConfig
from metaopt.errors import ContextOverflow, RequestRejected
from metaopt.gateway.core import Gateway, is_cut_off
from metaopt.gateway.faults import CHAT, EMBEDDINGS, RESPONSES, EndpointMissing
from metaopt.gateway.prices import token_counts
from metaopt.gateway.responses import as_chat_request, as_response
from metaopt.store.calls import Answer, CallKey

# Streams are rebuilt from whole replies; the rest could route a request to another model.
DROPPED_FIELDS = {
    *("stream", "stream_options", "background", "models", "route", "provider", "fallbacks"),
    *("api_base", "api_key", "base_url", "custom_llm_provider", "preset"),
}
THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
MOST_CHOICES = 128


class Overrun(RequestRejected):
    """The caller is past its cap on calls or tokens."""


@dataclass(kw_only=True)
class Client(ABC):
    """As much of a caller as the HTTP server and the sandbox need."""

    rejection: str = ""  # the last request that a provider refused, and why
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

    def model_names(self) -> list[str]:
        return sorted(self.roles or self.gateway.providers)

    def config(self, role: str) -> ModelConfig:
        return self.gateway.provider(role).model

    async def chat(self, role: str, messages: Sequence[Message], **fields: Any) -> Reply:
        response = await self.request(CHAT, {"model": role, "messages": list(messages), **fields})
        message = response["choices"][0]["message"]
        text = THINKING.sub("", content_text(message.get("content")))
        return Reply(text.strip(), message, is_cut_off(response))

    async def request(self, endpoint: str, body: Mapping[str, Any]) -> dict[str, Any]:
        """A request as the OpenAI API takes it, served by the model that the config pins."""
        if endpoint == CHAT and str(body.get("model")) in self.services:
            with self._clock():
                return await self._serve(body)
        provider = self.gateway.provider(self._role(str(body.get("model"))))
        request = {name: value for name, value in body.items() if name not in DROPPED_FIELDS}
        if endpoint != EMBEDDINGS:
            request |= provider.model.params
        request["model"] = provider.model.name
        with self._clock():
            if endpoint == CHAT:
                return await self._choices(provider.role, request)
            if endpoint == EMBEDDINGS or provider.speaks_responses:
                try:
                    return await self._call(provider.role, endpoint, request)
                except EndpointMissing:
                    if endpoint != RESPONSES or request.get("previous_response_id"):
                        raise
                    provider.speaks_responses = False
            chat = as_chat_request(request, provider.token_limit_field)
            return as_response(request, await self._call(provider.role, CHAT, chat))

    async def _serve(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """A service of the fitness, which answers, and is traced, like a model."""
        name, messages = request["model"], request.get("messages")
        if not (isinstance(messages, list) and messages and isinstance(messages[-1], dict)):
            raise RequestRejected("`messages` must be a list of messages")
        key = self._admit(name, CHAT, request)._replace(shared_key=None)
        text = await self.services[name](content_text(messages[-1].get("content")))
        choice = {"index": 0, "message": {"role": "assistant", "content": text}}
        head = {"id": key.key, "object": "chat.completion", "created": 0, "model": name}
        response = head | {"choices": [choice | {"finish_reason": "stop"}]}
        self.gateway.note(key, request, Answer(response, 0))
        return response

    def _role(self, asked: str) -> str:
        tables = self.gateway.providers
        roles = [role for role in tables if self.roles is None or role in self.roles]
        by_name = [role for role in roles if tables[role].model.name == asked]
        if asked in roles:
            return asked
        return by_name[0] if by_name and self.fallback not in by_name else self.fallback

    async def _choices(self, role: str, request: dict[str, Any]) -> dict[str, Any]:
        """Many servers refuse or ignore `n`, so missing choices are bought one by one."""
        wanted = request.get("n") or 1
        if not isinstance(wanted, int) or not 1 <= wanted <= MOST_CHOICES:
            raise RequestRejected(f"`n` must be a whole number from 1 to {MOST_CHOICES}")
        try:
            parts = [await self._call(role, CHAT, request)]
        except RequestRejected as error:
            if wanted == 1 or isinstance(error, ContextOverflow | Overrun):
                raise
            parts = []
        single = {name: value for name, value in request.items() if name != "n"}
        missing = wanted - sum(len(part["choices"]) for part in parts)
        if missing <= 0:
            return parts[0]
        parts += await gather(*(self._call(role, CHAT, single) for _ in range(missing)))
        choices = [choice for part in parts for choice in part["choices"]]
        sent, received = map(sum, zip(*(token_counts(single, p) for p in parts), strict=True))
        usage = {"prompt_tokens": sent, "completion_tokens": received}
        return parts[0] | {
            "choices": [choice | {"index": index} for index, choice in enumerate(choices)],
            "usage": usage | {"total_tokens": sent + received},
        }

    async def _call(self, role: str, endpoint: str, request: Mapping[str, Any]) -> dict[str, Any]:
        answer = await self.gateway.answer(self._admit(role, endpoint, request), request)
        self.tokens += sum(token_counts(request, answer.response))
        self.dollars += answer.list_dollars
        return answer.response

    def _admit(self, role: str, endpoint: str, request: Mapping[str, Any]) -> CallKey:
        if self.calls >= self.max_calls:
            raise Overrun(f"more than {self.max_calls:,} model calls in one go (`max_calls`)")
        if self.tokens >= self.max_tokens:
            raise Overrun(f"more than {self.max_tokens:,} tokens in one go (`max_tokens`)")
        self.calls += 1
        digest = _digest([role, endpoint, request])
        # Asking again is asking for another draw, so each repeat has a key of its own.
        self._seen[digest] += 1
        key = f"turn {self.calls}" if self.by_turn else f"{digest} {self._seen[digest]}"
        deterministic = endpoint == EMBEDDINGS or request.get("temperature") == 0
        shared = _digest([self.share, key]) if deterministic and self.share is not None else None
        return CallKey(self.scope, key, shared, role, endpoint)


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=16).hexdigest()
