"""Serves a request in one of OpenAI's protocols from a provider that speaks another.

Anthropic's and Gemini's requests are never translated.
"""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterator

from metaopt.chat import content_text
from metaopt.errors import RequestRejected
from metaopt.gateway.protocols import CHAT, RESPONSES
from metaopt.gateway.protocols.base import STATE, Body, Endpoint, ModelApi, lookup, without
from metaopt.gateway.protocols.responses import TOOL_CALLS, declared_tools, full_name
from metaopt.text import json_object_in

TRANSLATABLE = (CHAT, RESPONSES)
# A custom tool takes free text, which is a function's one argument elsewhere.
FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
PLAIN_FIELDS = ("role", "content", "tool_calls", "refusal", "annotations", "audio", "function_call")


def translate_request(asked: Endpoint, route: ModelApi, request: Body) -> Body:
    return route.from_chat(_as_chat_request(request) if asked is RESPONSES else request)


def translate_reply(
    asked: Endpoint, route: ModelApi, request: Body, reply: Body, tokens: tuple[int, int]
) -> Body:
    """`tokens` are those of the input and of the output."""
    choices, name = route.chat_choices(reply), str(reply.get("id") or uuid.uuid4().hex)
    if asked is RESPONSES:
        return _as_response(request, choices[0], name, tokens)
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return {
        "id": name,
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": choices,
        "usage": usage | {"total_tokens": sum(tokens)},
    }


class ReasoningMemory:
    """One caller's reasoning state, for an agent that rebuilds tool calls and so drops it."""

    def __init__(self) -> None:
        self._by_call: dict[str, Body] = {}

    def remember(self, asked: Endpoint, reply: Body) -> None:
        if asked is CHAT:
            items = [choice["message"] for choice in CHAT.chat_choices(reply)]
        else:
            items = reply["output"] if asked is RESPONSES else []
        self._by_call |= {_call_id(i): i[STATE] for i in items if STATE in i and _call_id(i)}

    def restore(self, asked: Endpoint, request: Body) -> Body:
        field = "input" if asked is RESPONSES else "messages"
        if not (self._by_call and asked in TRANSLATABLE and isinstance(request.get(field), list)):
            return request
        items = [
            {STATE: state} | item if (state := self._by_call.get(_call_id(item))) else item
            for item in request[field]
        ]
        return request | {field: items}


def _call_id(item: Body) -> str:
    if item.get("type") in TOOL_CALLS:
        return str(item.get("call_id") or "")
    return str(item["tool_calls"][0].get("id") or "") if item.get("tool_calls") else ""


def _as_chat_request(request: Body) -> Body:
    if request.get("previous_response_id") or request.get("conversation"):
        raise RequestRejected("this provider keeps no conversations; send the whole input")
    chat: Body = {"model": request["model"], "messages": RESPONSES.chat_messages(request)}
    for name, path in RESPONSES.settings.items():
        # Only OpenAI keeps replies and takes cache keys, and it needs no translation.
        value = lookup(request, path)
        if value is not None and not name.startswith(("store", "prompt_cache")):
            chat[name] = value
    if lookup(chat, ("response_format", "type")) == "json_schema":
        schema = without(chat["response_format"], "type")
        chat["response_format"] = {"type": "json_schema", "json_schema": schema}
    if tools := [_function(*declared) for declared in declared_tools(request)]:
        chat["tools"] = tools
        if isinstance(choice := request.get("tool_choice"), dict):
            chat["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
        elif choice:
            chat["tool_choice"] = choice
    return chat if tools else without(chat, "parallel_tool_calls")


def _function(namespace: str, tool: Body) -> Body:
    if tool["type"] not in ("function", "custom"):
        raise RequestRejected(f"this provider has no tool of the type {tool['type']!r}")
    function = {n: tool[n] for n in ("description", "parameters", "strict") if tool.get(n)}
    if tool["type"] == "custom":
        function["parameters"] = FREE_TEXT
    return {
        "type": "function",
        "function": {"name": full_name(namespace, tool["name"]), **function},
    }


def _as_response(request: Body, choice: Body, name: str, tokens: tuple[int, int]) -> Body:
    ending = str(choice.get("finish_reason")).partition(":")[0]
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(ending)
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": int(time.time()),
        "model": request["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "output": list(_output(request, choice["message"], name)),
        "tools": request.get("tools", []),
        "tool_choice": request.get("tool_choice", "auto"),
        "parallel_tool_calls": request.get("parallel_tool_calls", True),
        "usage": {
            "input_tokens": tokens[0],
            "output_tokens": tokens[1],
            "total_tokens": sum(tokens),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _output(request: Body, message: Body, name: str) -> Iterator[Body]:
    """Whatever Responses has no field for, such as a thought signature, rides on the items."""

    def state(call: Body) -> Body:
        extras = {
            "message": {k: v for k, v in without(message, *PLAIN_FIELDS).items() if v is not None},
            "call": without(call, "id", "type", "function", "index"),
        }
        return {STATE: extras} if any(extras.values()) else {}

    if text := content_text(message.get("content")):
        part = {"type": "output_text", "text": text, "annotations": []}
        said = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [part]}
        yield said | {"status": "completed"} | state({})
    tools = {
        full_name(space, tool["name"]): (space, tool) for space, tool in declared_tools(request)
    }
    for call in message.get("tool_calls") or []:
        function, call_id = call["function"], call.get("id") or f"call_{uuid.uuid4().hex}"
        namespace, tool = tools.get(function["name"], ("", function))
        item = {"id": f"fc_{call_id}", "call_id": call_id, "name": tool["name"]}
        item |= {"namespace": namespace} if namespace else {}
        arguments = function.get("arguments") or "{}"
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        if tool.get("type") == "custom":
            text = (json_object_in(arguments) or {}).get("input", arguments)
            item |= {"type": "custom_tool_call", "input": text}
        else:
            item |= {"type": "function_call", "arguments": arguments}
        yield item | {"status": "completed"} | state(call)
