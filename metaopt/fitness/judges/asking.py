"""Asking a teacher or a judge for a JSON object, and asking again when none comes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from metaopt.chat import Message, Models, Reply
from metaopt.config import ModelConfig
from metaopt.digests import text_digest
from metaopt.errors import ContextOverflow, InputError, MetaoptError, RequestRejected
from metaopt.reasoning import without_reasoning
from metaopt.text import clip, objects_in, prompts_beside

T = TypeVar("T")
Schema = dict[str, Any]
Scoped = Callable[[str], Models]  # calls in one scope are replayed after a restart

TRIES = 3
_SPELLING = re.compile(r"""\\[nrt]|[\s\\"']""")  # what may differ between two copies of some JSON

prompt = prompts_beside(__file__)


class NoUsableReply(MetaoptError):
    """Every try failed. The message says what was wrong with the last."""


class TooLong(NoUsableReply):
    """The question does not fit in the model's context window."""


class Unjudgeable(MetaoptError):
    """A judge that works gives no verdict on this material, so the fault is its writer's."""


def require_tables(key: str, roles: Collection[str], models: Mapping[str, ModelConfig]) -> None:
    for role in roles:
        if role not in models:
            raise InputError(
                f"fitness.{key}: there is no [models.{role}] table. Add it with the model's"
                f" `name`, or use one of: {', '.join(models) or 'none yet'}."
            )


def fenced(parts: Mapping[str, str]) -> tuple[str, str]:
    """The parts between tags, and the tags' mark. It is their digest, so no part can hold it."""
    mark = text_digest(json.dumps(parts), 6)
    blocks = [f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in parts.items()]
    return "\n\n".join(blocks), mark


def own_object(reply: str, shown: Iterable[str]) -> dict[str, Any]:
    """The reply's last JSON object, unless it only repeats a verdict planted in what was shown."""
    texts = list(shown)
    planted = [found for text in texts for found in objects_in(text)]
    material = _SPELLING.sub("", "".join(texts))  # This finds one that is nested, or in a string.
    for found in list(objects_in(reply))[::-1]:
        bare = _SPELLING.sub("", json.dumps(found, ensure_ascii=False))
        if found not in planted and bare not in material:
            return found
    raise ValueError("there is no JSON object of the judge's own")


async def ask_freely(models: Models, role: str, messages: Sequence[Message], tokens: int) -> Reply:
    """`tokens` limits a local model, which may otherwise ramble until its context is full."""
    limit = {"max_tokens": tokens} if models.config(role).local else {}
    reply = await models.chat(role, messages, **limit)
    return replace(reply, text=without_reasoning(reply.text))


def object_schema(**properties: Schema) -> Schema:
    required = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **required}


def text_schema(longest: int) -> Schema:
    return {"type": "string", "minLength": 1, "maxLength": longest}


def says_something(value: object) -> bool:
    """A weak model may copy the dots from the shape that it was shown."""
    return value is not None and bool(str(value).strip(". \t\r\n…"))


@dataclass(frozen=True)
class Question(Generic[T]):
    messages: list[Message]
    read: Callable[[str], T]  # raises ValueError, whose message the next try is told
    schema: Schema  # for a local model, which needs a grammar and a token limit to stay on course
    tokens: int
    temperature: float | None = None

    async def ask(self, models: Models, role: str) -> T:
        model, messages, fault = models.config(role), self.messages, ""
        fields: dict[str, Any] = {}
        if model.local:
            shape = {"type": "json_schema", "json_schema": {"name": "reply", "schema": self.schema}}
            fields = {"response_format": shape, "max_tokens": self.tokens}
        for attempt in range(TRIES):
            # A retry is left at the model's own temperature, so that it is a new draw.
            steady = self.temperature is not None
            heat = {"temperature": self.temperature} if steady and not attempt else {}
            try:
                reply = await models.chat(role, messages, **fields, **heat)
                return self.read(without_reasoning(reply.text))
            except ContextOverflow as error:
                raise TooLong(clip(str(error), 300)) from None
            except RequestRejected as error:
                fault = clip(str(error), 300)
            except ValueError as error:
                fault = f"{error}, in {clip(repr(reply.text), 200)}"
                *before, last = self.messages
                reminder = prompt("again", fault=error)
                messages = [*before, {**last, "content": f"{last['content']}\n\n{reminder}"}]
        raise NoUsableReply(fault)

    async def ask_about_a_candidate(self, models: Models, role: str, control: Question[Any]) -> T:
        """Ask, and when no usable reply comes, find out whose fault that is.

        `control` is the same question with nothing of the candidate's in it. Raises Unjudgeable if
        the judge can answer only that, and NoUsableReply if it can answer neither.
        """
        try:
            return await self.ask(models, role)
        except NoUsableReply as error:
            is_too_long = isinstance(error, TooLong)
        try:
            await control.ask(models, role)
        except NoUsableReply as error:
            if isinstance(error, TooLong) or not is_too_long:
                raise
        if is_too_long:
            raise Unjudgeable("It is too long for a judge's context window.")
        try:
            return await self.ask(models, role)  # The judge may have recovered just now.
        except NoUsableReply as error:
            raise Unjudgeable(f"A judge that works gave no verdict on it: {error}") from None
