"""A recorded call as a conversation, whatever its protocol."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from metaopt.chat import ToolCall, content_text
from metaopt.gateway.protocols import CHAT, ENDPOINTS, Body, ModelApi
from metaopt.gateway.protocols.base import HEADERS, WRONG_SHAPE, without
from metaopt.records import as_text
from metaopt.store.calls import Call

USUAL_ENDINGS = (None, "stop", "tool_calls")


class Turn(NamedTuple):
    role: str  # system, user, assistant or tool
    text: str
    thinking: str = ""
    calls: tuple[ToolCall, ...] = ()


class Transcript(NamedTuple):
    settings: Body  # the request's other fields, its tools among them
    sent: list[Turn]
    received: list[Turn]
    endings: list[str]  # only unusual ones, such as "length" or "content_filter"


def read_call(call: Call) -> Transcript:
    """Signatures, ids and binary data are left out. What has no known shape is given as JSON."""
    api, request = ENDPOINTS.get(call.endpoint, CHAT), without(call.request, HEADERS)
    if not isinstance(api, ModelApi):
        inputs = {name: request[name] for name in api.control if name in request}
        return Transcript(without(request, *inputs), [Turn("user", as_text(inputs))], [], [])
    settings = without(request, *api.prompt_fields)
    sent = [Turn("user", as_text(without(request, *settings)))]
    received, endings = [Turn("assistant", as_text(call.response))], []
    with suppress(*WRONG_SHAPE):
        sent = [_turn(message) for message in api.chat_messages(request)]
    with suppress(*WRONG_SHAPE):
        choices = api.chat_choices(call.response)
        received = [_turn({"role": "assistant"} | choice["message"]) for choice in choices]
        endings = [choice.get("finish_reason") for choice in choices]
    unusual = [str(ending) for ending in dict.fromkeys(endings) if ending not in USUAL_ENDINGS]
    return Transcript(settings, sent, received, unusual)


def _turn(message: Body) -> Turn:
    thinking = message.get("reasoning_content") or message.get("reasoning") or ""
    calls = tuple(map(_tool_call, message.get("tool_calls") or []))
    text = _text(message.get("content")) or message.get("refusal") or ""
    return Turn(message["role"], text, as_text(thinking), calls)


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return content_text(content)
    return "\n".join(content_text([part]) or f"[{part['type']}]" for part in content)


def _tool_call(call: Body) -> ToolCall:
    tool = call.get("function") or call["custom"]
    return ToolCall(tool["name"], as_text(tool.get("arguments", tool.get("input", ""))))
