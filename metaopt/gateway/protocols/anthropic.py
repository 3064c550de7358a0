"""Anthropic's Messages API."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import SplitResult

from pydantic_core import from_json

from metaopt.chat import content_text
from metaopt.gateway.protocols.base import (
    CONTROL_PROMPT,
    HEADERS,
    Assembler,
    Body,
    Endpoint,
    FieldPath,
    ModelApi,
    append_text,
    are_tables,
    chat_choice,
    chat_message,
    content_parts,
    event_stream,
    joined,
    kept_content,
    lookup,
    positive,
    split_data_url,
    tool_call,
    without,
)

REPLY_TOKENS = 32_000  # The API requires a limit, and thinking counts towards it.
CALLERS_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "tool_search_tool_")
ENDINGS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
ERRORS = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}
STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details")


class AnthropicEndpoint(Endpoint):
    def path(self, base: SplitResult, request: Body) -> str:
        beta = "?beta=true" if lookup(request, (HEADERS, "anthropic-beta")) else ""
        return f"{base.path.rstrip('/').removesuffix('/v1')}/v1/{self.name}{beta}"

    def headers(self, base: SplitResult, key: str) -> dict[str, str]:
        # Anthropic takes either header, and other servers know only one of them.
        keys = {"x-api-key": key, "Authorization": f"Bearer {key}"} if key else {}
        if base.hostname == "api.anthropic.com":
            keys.pop("x-api-key", None)
        return {"anthropic-version": "2023-06-01", **keys}

    def error_body(self, status: int, message: str, overflow: bool = False) -> Body:
        kind = ERRORS.get(status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


class Messages(AnthropicEndpoint, ModelApi):
    key = "anthropic"
    title = "Anthropic's Messages API"
    settings = {
        "max_tokens": ("max_tokens",),
        "temperature": ("temperature",),
        "top_p": ("top_p",),
        "stop": ("stop_sequences",),
        "reasoning_effort": ("output_config", "effort"),
        "response_format": ("output_config", "format"),
        "cache_control": ("cache_control",),
    }
    prompt_fields = ("system", "messages")
    stream_fields = {"stream": True}
    keep_alive = event_stream([{"type": "ping"}], named=True)

    def hosted_tools(self, request: Body) -> list[str]:
        kinds = [tool.get("type") or "custom" for tool in request.get("tools") or []]
        hosted = [kind for kind in kinds if not kind.startswith(CALLERS_TOOLS)]
        return hosted + [name for name in ("mcp_servers", "container") if request.get(name)]

    def is_complete(self, reply: Body) -> bool:
        return are_tables(reply.get("content"))

    def thinking_budget(self, request: Body) -> int:
        return positive(lookup(request, ("thinking", "budget_tokens"))) or 0

    def is_cut_off(self, reply: Body) -> bool:
        return reply.get("stop_reason") == "max_tokens"

    def assembler(self) -> Assembler:
        return MessageAssembler()

    def as_stream(self, request: Body, reply: Body) -> str:
        return event_stream(_events(reply), named=True)

    def error_event(self, error: Body) -> str:
        return event_stream([error], named=True)

    def from_chat(self, chat: Body) -> Body:
        system, turns = [], list[Body]()
        for message in chat["messages"]:
            if message["role"] in ("system", "developer"):
                system.append(content_text(message["content"]))
            elif blocks := kept_content(self, message) or _blocks(message):
                role = "assistant" if message["role"] == "assistant" else "user"
                if not turns or turns[-1]["role"] != role:
                    turns.append({"role": role, "content": []})
                turns[-1]["content"] += blocks
        if lookup(chat, ("response_format", "type")) == "json_object":  # The API has no such mode.
            system.append("Answer with a JSON object and nothing else.")
        request = {"model": chat["model"], "max_tokens": REPLY_TOKENS, "messages": turns}
        if any(system):
            request["system"] = "\n\n".join(system)
        if tools := chat.get("tools"):
            request["tools"] = [_tool(tool["function"]) for tool in tools]
            if choice := _tool_choice(chat):
                request["tool_choice"] = choice
        # Current models take no sampling settings.
        return self.with_settings(request, without(chat, "temperature", "top_p"))

    def _setting(self, name: str, path: FieldPath, value: Any) -> Body:
        if name == "reasoning_effort" and value in ("none", "minimal"):
            value = "low"
        if name == "response_format":
            if value["type"] != "json_schema":
                return {}
            from anthropic import transform_schema  # It is slow to import.

            schema = transform_schema(value["json_schema"]["schema"])
            value = {"type": "json_schema", "schema": schema}
        return super()._setting(name, path, value)

    def chat_choices(self, reply: Body) -> list[Body]:
        blocks, ending = reply["content"], ENDINGS.get(reply.get("stop_reason", ""))
        return [chat_choice(self, _message("assistant", blocks), blocks, ending)]

    def chat_messages(self, request: Body) -> list[Body]:
        system = content_parts(request.get("system"))
        messages = [_message("system", system)] if system else []
        for turn in request["messages"]:
            blocks = content_parts(turn["content"])
            results = [block for block in blocks if block["type"] == "tool_result"]
            for result in results:
                said = _message("tool", content_parts(result.get("content")))
                messages.append(said | {"tool_call_id": result["tool_use_id"]})
            if others := [block for block in blocks if block["type"] != "tool_result"]:
                messages.append(_message(turn["role"], others))
        return messages


class MessageAssembler(Assembler):
    def __init__(self) -> None:
        self._message: Body = {}
        self._blocks: dict[int, Body] = {}
        self._ended = False

    def add(self, event: Body) -> None:
        match event.get("type"):
            case "message_start":
                self._message = event["message"]
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                self._extend(self._blocks[event["index"]], event["delta"])
            case "message_delta":
                counts = {name: n for name, n in (event.get("usage") or {}).items() if n}
                usage = (self._message.get("usage") or {}) | counts  # The counts are totals.
                self._message |= without(event, "type", "delta") | event["delta"] | {"usage": usage}
            case "message_stop":
                self._ended = True

    def _extend(self, block: Body, delta: Body) -> None:
        for name, piece in without(delta, "type").items():
            if name in ("text", "thinking", "partial_json"):
                append_text(block, name, piece)
            elif name == "citation":
                block["citations"] = [*(block.get("citations") or []), piece]
            elif delta["type"] != "thinking_delta":  # Its other fields only report progress.
                block[name] = piece

    def reply(self, closed: bool) -> Body | None:
        if not self._ended:
            return None
        blocks = [joined(self._blocks[index]) for index in sorted(self._blocks)]
        for block in blocks:
            if arguments := block.pop("partial_json", "").strip():
                # The token limit may end a reply in the middle of a call.
                block["input"] = from_json(arguments, allow_partial=True)
        return self._message | {"content": blocks}


def _events(reply: Body) -> Iterator[Body]:
    ending = {name: reply[name] for name in STOP_FIELDS if name in reply}
    usage = reply.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    opening: Body = reply | dict.fromkeys(ending) | {"content": [], "usage": usage}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(reply["content"]):
        empty, deltas = _pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _pieces(block: Body) -> tuple[Body, list[Body]]:
    """The fields that start empty in a stream, and the deltas that fill them."""
    if "input" in block:
        arguments = json.dumps(block["input"])
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    names = [name for name in ("text", "thinking", "signature") if name in block]
    if block["type"] not in ("text", "thinking"):
        names = []
    return dict.fromkeys(names, ""), [{"type": f"{n}_delta", n: block[n]} for n in names]


def _blocks(message: Body) -> list[Body]:
    parts = content_parts(message.get("content"))
    blocks = [_block(part) for part in parts if part.get("text") != ""]
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
        return [result | {"content": content_text(parts)}]
    for call in message.get("tool_calls") or []:
        name, arguments = call["function"]["name"], call["function"]["arguments"] or "{}"
        use = {"type": "tool_use", "id": call["id"], "name": name}
        blocks.append(use | {"input": json.loads(arguments)})
    return blocks


def _block(part: Body) -> Body:
    if part["type"] == "text":
        return part
    is_file = part["type"] == "file"
    url = part["file"]["file_data"] if is_file else part["image_url"]["url"]
    source = {"type": "url", "url": url}
    if inline := split_data_url(url):
        source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
    return {"type": "document" if is_file else "image", "source": source}


def _tool(function: Body) -> Body:
    schema = {"type": "object"} | (function.get("parameters") or {})
    return without(function, "parameters", "strict") | {"input_schema": schema}


def _tool_choice(chat: Body) -> Body | None:
    choice = chat.get("tool_choice")
    one_by_one = chat.get("parallel_tool_calls") is False and choice != "none"
    if not choice and not one_by_one:
        return None
    if isinstance(choice, dict):
        result: Body = {"type": "tool", "name": choice["function"]["name"]}
    else:
        result = {"type": "any" if choice == "required" else choice or "auto"}
    return result | ({"disable_parallel_tool_use": True} if one_by_one else {})


def _message(role: str, blocks: list[Body]) -> Body:
    texts, thoughts, calls = [], [], []
    for block in blocks:
        if block["type"] == "tool_use":
            calls.append(tool_call(block["id"], block["name"], block["input"]))
        elif block["type"] in ("thinking", "redacted_thinking"):
            thoughts.append(block.get("thinking") or "")
        else:
            texts.append(block["text"] if block["type"] == "text" else f"[{block['type']}]")
    # A reply's blocks are pieces of one text, while a prompt's are separate passages.
    gap = "" if role == "assistant" else "\n"
    return chat_message(role, gap.join(texts), "".join(thoughts), calls)


CONTROL = {"messages": [{"role": "user", "content": CONTROL_PROMPT}]}
MESSAGES = Messages("messages", "content", CONTROL, ("anthropic", "default"))
COUNT_MESSAGE_TOKENS = AnthropicEndpoint("messages/count_tokens", "input_tokens", CONTROL, None)
