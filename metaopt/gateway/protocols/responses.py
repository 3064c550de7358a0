"""OpenAI's Responses API."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from metaopt.chat import content_text
from metaopt.gateway.protocols.base import (
    CONTROL_PROMPT,
    STATE,
    Assembler,
    Body,
    FieldPath,
    ModelApi,
    are_tables,
    chat_choice,
    chat_message,
    event_stream,
    kept_content,
    lookup,
    nested,
    tool_call,
    without,
)
from metaopt.gateway.protocols.chat import OpenAIEndpoint

SAME_AS_IN_CHAT = (
    *("temperature", "top_p", "parallel_tool_calls", "user", "service_tier", "store"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier"),
)
CALLERS_TOOLS = (
    *("function", "custom", "namespace", "local_shell", "apply_patch", "tool_search"),
    *("computer", "computer_use_preview"),
)
TOOL_CALLS = ("function_call", "custom_tool_call")


class Responses(OpenAIEndpoint, ModelApi):
    key = "responses"
    title = "OpenAI's Responses API"
    settings = {name: (name,) for name in SAME_AS_IN_CHAT} | {
        "max_tokens": ("max_output_tokens",),
        "reasoning_effort": ("reasoning", "effort"),
        "verbosity": ("text", "verbosity"),
        "response_format": ("text", "format"),
    }
    prompt_fields = ("instructions", "input")
    limit_fields = ("max_output_tokens",)
    stream_fields = {"stream": True}

    def hosted_tools(self, request: Body) -> list[str]:
        return [
            tool["type"]
            for _, tool in declared_tools(request)
            if tool["type"] not in CALLERS_TOOLS
            and not (tool["type"] == "shell" and lookup(tool, ("environment", "type")) == "local")
        ]

    def is_complete(self, reply: Body) -> bool:
        return are_tables(reply.get("output")) and reply.get("status") != "failed"

    def is_cut_off(self, reply: Body) -> bool:
        return _ending(reply) == "length"

    def assembler(self) -> Assembler:
        return ResponseAssembler()

    def as_stream(self, request: Body, reply: Body) -> str:
        events = (
            {"type": f"response.{kind}", "sequence_number": number, **event}
            for number, (kind, event) in enumerate(_events(reply))
        )
        return event_stream(events, named=True)

    def error_event(self, error: Body) -> str:
        return event_stream([error | error["error"] | {"type": "error"}], named=True)

    def from_chat(self, chat: Body) -> Body:
        # Nothing is left with the provider, so the reasoning must come back to us.
        request = {
            "model": chat["model"],
            "input": [item for message in chat["messages"] for item in self._items(message)],
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if tools := chat.get("tools"):
            # Unlike Chat Completions, this API takes a schema as strict unless told otherwise.
            request["tools"] = [{"strict": False} | _flat(tool) for tool in tools]
        if choice := chat.get("tool_choice"):
            request["tool_choice"] = _flat(choice)
        return self.with_settings(request, chat)

    def _setting(self, name: str, path: FieldPath, value: Any) -> Body:
        if name == "response_format" and value["type"] == "json_schema":
            value = {"strict": False} | _flat(value)
        return nested(path, value)

    def _items(self, message: Body) -> list[Body]:
        content = message.get("content")
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": content_text(content)}
            return [{"type": "function_call_output", **result}]
        if message["role"] != "assistant":
            parts = content if isinstance(content, str) else list(map(_input_part, content or []))
            return [{"role": message["role"], "content": parts}]
        said = [{"role": "assistant", "content": content_text(content)}] if content else []
        return kept_content(self, message) or said + [
            {"type": "function_call", "call_id": call["id"], **call["function"]}
            for call in message.get("tool_calls") or []
        ]

    def chat_choices(self, reply: Body) -> list[Body]:
        said = _messages(reply["output"]) or [chat_message("assistant", "")]
        return [chat_choice(self, said[0], reply["output"], _ending(reply))]

    def chat_messages(self, request: Body) -> list[Body]:
        instructions = request.get("instructions")
        system = [chat_message("system", instructions)] if instructions else []
        return system + _messages(_input_items(request))


class ResponseAssembler(Assembler):
    def __init__(self) -> None:
        self._items: list[Body] = []
        self._reply: Body | None = None

    def add(self, event: Body) -> None:
        match event.get("type"):
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                # Some servers do not repeat the items in the last event.
                output = event["response"].get("output") or self._items
                self._reply = event["response"] | {"output": output}

    def reply(self, closed: bool) -> Body | None:
        return self._reply


def declared_tools(request: Body) -> Iterator[tuple[str, Body]]:
    """Every tool with its namespace, whether the request or one of its items declares it."""
    for holder in (request, *_input_items(request)):
        if holder is request or holder.get("type") in ("additional_tools", "tool_search_output"):
            for tool in holder.get("tools") or []:
                if tool["type"] == "namespace":
                    yield from ((tool["name"], inner) for inner in tool["tools"])
                else:
                    yield "", tool


def full_name(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def _input_items(request: Body) -> list[Body]:
    items = request.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _ending(reply: Body) -> str | None:
    if reply.get("status") != "incomplete":
        return None
    filtered = lookup(reply, ("incomplete_details", "reason")) == "content_filter"
    return "content_filter" if filtered else "length"


def _flat(value: Any) -> Any:
    """Chat Completions wraps in a table named by `type` what Responses lays beside it."""
    return value if isinstance(value, str) else {"type": value["type"], **value[value["type"]]}


def _input_part(part: Body) -> Body:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    image = part["image_url"]
    return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}


def _messages(items: list[Body]) -> list[Body]:
    """The model's consecutive items make one message."""
    messages: list[Body] = []
    for item in items:
        kind = item.get("type") or "message"
        if kind.endswith("_output"):
            result = chat_message("tool", content_text(item.get("output")))
            messages.append(result | {"tool_call_id": item.get("call_id")})
        elif kind == "message" and item["role"] != "assistant":
            role = "system" if item["role"] == "developer" else item["role"]
            messages.append({"role": role, "content": _content(item["content"])})
        elif kind in ("message", "reasoning") or kind.endswith("_call"):
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            _add_output(messages[-1], kind, item)
    return messages


def _add_output(message: Body, kind: str, item: Body) -> None:
    if kind == "message":
        message["content"] = (message["content"] or "") + _content(item["content"])
    elif kind == "reasoning":
        if thought := content_text(item.get("content") or item.get("summary")):
            message["reasoning_content"] = message.get("reasoning_content", "") + thought
    else:
        others = without(item, "type", "id", "call_id", "status", "name", "namespace", STATE)
        name = full_name(item.get("namespace"), item.get("name") or kind)
        call = tool_call(item.get("call_id", ""), name, item.get("arguments", others))
        message.setdefault("tool_calls", []).append(call | (lookup(item, (STATE, "call")) or {}))
    message |= lookup(item, (STATE, "message")) or {}


def _content(content: Any) -> Any:
    if isinstance(content, str):
        return content
    parts = [_chat_part(part) for part in content]
    return content_text(parts) if all("text" in part for part in parts) else parts


def _chat_part(part: Mapping[str, Any]) -> Body:
    if part.get("type") == "input_image":
        return {"type": "image_url", "image_url": {"url": part.get("image_url")}}
    if part.get("type") == "input_file":
        return {"type": "file", "file": without(part, "type")}
    return {"type": "text", "text": part.get("text") or part.get("refusal") or ""}


def _events(reply: Body) -> Iterator[tuple[str, Body]]:
    started: Body = {"response": reply | {"status": "in_progress", "output": [], "usage": None}}
    yield "created", started
    yield "in_progress", started
    for index, item in enumerate(reply["output"]):
        place = {"output_index": index, "item_id": item.get("id")}
        empty: dict[str, Body] = {
            "message": {"content": []},
            "function_call": {"arguments": ""},
            "reasoning": {"summary": []},
        }
        yield "output_item.added", place | {"item": item | empty.get(item.get("type"), {})}
        if item.get("type") == "function_call":
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            done = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.done", place | done
        elif item.get("type") == "message":
            for number, part in enumerate(item["content"]):
                where = place | {"content_index": number, "logprobs": []}
                yield from _part_events(where, part, "content_part", "output_text")
        elif item.get("type") == "reasoning":
            for number, part in enumerate(item.get("summary") or []):
                where = place | {"summary_index": number}
                yield from _part_events(
                    where, part, "reasoning_summary_part", "reasoning_summary_text"
                )
        yield "output_item.done", place | {"item": item}
    yield "incomplete" if _ending(reply) else "completed", {"response": reply}


def _part_events(place: Body, part: Body, kind: str, text: str) -> Iterator[tuple[str, Body]]:
    yield f"{kind}.added", place | {"part": part | {"text": ""} if "text" in part else part}
    if "text" in part:
        yield f"{text}.delta", place | {"delta": part["text"]}
        yield f"{text}.done", place | {"text": part["text"]}
    yield f"{kind}.done", place | {"part": part}


class Compaction(OpenAIEndpoint):
    def choices(self, request: Body) -> int:
        return 1


CONTROL = {"input": [{"role": "user", "content": CONTROL_PROMPT}]}
RESPONSES = Responses("responses", "output", CONTROL | {"store": False}, ("openai", "responses"))
RESPONSES_EXTRAS = (
    Compaction("responses/compact", "output", CONTROL, ("openai", "responses")),
    OpenAIEndpoint("responses/input_tokens", "input_tokens", CONTROL, None),
)
