"""OpenAI's Chat Completions, which most other servers speak too."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult

from metaopt.gateway.protocols.base import (
    CONTROL_PROMPT,
    STATE,
    Assembler,
    Body,
    Endpoint,
    ModelApi,
    append_text,
    are_tables,
    content_parts,
    event_stream,
    joined,
    lookup,
    positive,
    without,
)

AZURE_HOST = re.compile(r"\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)$")
SETTINGS = (
    *("temperature", "top_p", "max_tokens", "stop", "seed", "reasoning_effort", "verbosity"),
    *("response_format", "parallel_tool_calls", "presence_penalty", "frequency_penalty"),
    *("logit_bias", "logprobs", "top_logprobs", "user", "service_tier", "store"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier"),
)
# In a stream these arrive piece by piece. Any other text, such as an id, arrives whole.
STREAMED_TEXT = {
    *("content", "refusal", "reasoning", "reasoning_content", "arguments", "input"),
    *("text", "summary", "transcript"),
}


def is_azure(base: SplitResult) -> bool:
    by_path = "/openai/deployments/" in base.path or "api-version=" in base.query
    return by_path or bool(AZURE_HOST.search(base.hostname or ""))


class OpenAIEndpoint(Endpoint):
    def path(self, base: SplitResult, request: Body) -> str:
        root = base.path.rstrip("/")
        if is_azure(base) and root in ("", "/openai"):
            dated = "api-version=" in base.query
            root = f"/openai/deployments/{request['model']}" if dated else "/openai/v1"
        if self.name.startswith("responses"):  # Azure serves these beside its deployments.
            root = re.sub(r"(?<=/openai)/deployments/[^/]+$", "", root)
        return f"{root}/{self.name}"

    def headers(self, base: SplitResult, key: str) -> dict[str, str]:
        if not key:
            return {}
        bearer = {"Authorization": f"Bearer {key}"}
        if not is_azure(base) or key.startswith("eyJ"):  # That starts an Entra ID token.
            return bearer
        return {"api-key": key} | ({} if "api-version=" in base.query else bearer)

    def error_body(self, status: int, message: str, overflow: bool = False) -> Body:
        code = "invalid_api_key" if status == 401 else None
        error = {"message": message, "type": "invalid_request_error", "param": None}
        return {"error": error | {"code": "context_length_exceeded" if overflow else code}}


class ChatCompletions(OpenAIEndpoint, ModelApi):
    key = "chat"
    title = "Chat Completions"
    settings = {name: (name,) for name in SETTINGS}
    prompt_fields = ("messages",)
    limit_fields = ("max_tokens", "max_completion_tokens")
    stream_fields = {"stream": True, "stream_options": {"include_usage": True}}

    def hosted_tools(self, request: Body) -> list[str]:
        kinds = [tool["type"] for tool in request.get("tools") or []]
        hosted = [kind for kind in kinds if kind not in ("function", "custom")]
        return hosted + [name for name in ("web_search_options", "plugins") if name in request]

    def is_complete(self, reply: Body) -> bool:
        """A filtered prompt may get a choice that has an ending and no message."""
        return bool(are_tables(choices := reply.get("choices")) and choices) and all(
            (isinstance(choice.get("message"), dict) or choice.get("finish_reason"))
            and not choice.get("error")
            and choice.get("finish_reason") != "error"
            for choice in reply["choices"]
        )

    def usage_of(self, reply: Body) -> Body:
        usage = dict(reply["usage"])
        # Some providers leave thinking out of the completion count, but not out of the total.
        unlisted = (usage.get("total_tokens") or 0) - (usage.get("prompt_tokens") or 0)
        usage["completion_tokens"] = max(usage.get("completion_tokens") or 0, unlisted)
        # Proxies in front of Claude report cache writes under Anthropic's name.
        if written := usage.get("cache_creation_input_tokens"):
            details = usage.get("prompt_tokens_details") or {}
            usage["prompt_tokens_details"] = {"cache_write_tokens": written} | details
        return {"usage": usage}

    def choices(self, request: Body) -> int:
        return positive(request.get("n")) or 1

    def stated_limit(self, request: Body) -> int | None:
        limits = (positive(request.get(name)) for name in self.limit_fields)
        return min(filter(None, limits), default=None)

    def with_limit(self, request: Body, tokens: int, field: str | None = None) -> Body:
        return without(request, *self.limit_fields) | {field or "max_tokens": tokens}

    def with_settings(self, request: Body, chat_fields: Mapping[str, Any]) -> Body:
        if any(name in chat_fields for name in self.limit_fields):
            request = without(request, *self.limit_fields)
        return request | dict(chat_fields)

    def is_cut_off(self, reply: Body) -> bool:
        return any(choice.get("finish_reason") == "length" for choice in reply["choices"])

    def assembler(self) -> Assembler:
        return ChunkAssembler()

    def as_stream(self, request: Body, reply: Body) -> str:
        head = without(reply, "choices", "usage") | {"object": "chat.completion.chunk"}
        chunks = []
        for index, choice in enumerate(reply["choices"]):
            delta = {"role": "assistant", **(choice.get("message") or {})}
            if calls := delta.get("tool_calls"):
                delta["tool_calls"] = [{**call, "index": n} for n, call in enumerate(calls)]
            body = {"delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
            end: Body = {"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
            chunks += [head | {"choices": [{"index": index, **part}]} for part in (body, end)]
        if lookup(request, ("stream_options", "include_usage")):
            chunks.append(head | {"choices": [], "usage": reply.get("usage")})
        return event_stream(chunks) + "data: [DONE]\n\n"

    def from_chat(self, chat: Body) -> Body:
        request = chat | {"messages": [without(message, STATE) for message in chat["messages"]]}
        # Only Claude needs to be asked to cache, and other models' servers may refuse the field.
        return request if "claude" in chat["model"].lower() else without(request, "cache_control")

    def chat_choices(self, reply: Body) -> list[Body]:
        silent = {"role": "assistant", "content": ""}
        return [
            choice | {"message": choice.get("message") or silent} for choice in reply["choices"]
        ]

    def chat_messages(self, request: Body) -> list[Body]:
        return list(request.get("messages") or [])


class ChunkAssembler(Assembler):
    def __init__(self) -> None:
        self._head: Body = {}
        self._choices: dict[int, Body] = {}

    def add(self, event: Body) -> None:
        self._head.update((name, value) for name, value in event.items() if value is not None)
        for part in event.get("choices") or []:
            index = part.get("index") or 0
            if index not in self._choices:
                message = {"role": "assistant", "content": None}
                self._choices[index] = {"index": index, "message": message, "finish_reason": None}
            choice = self._choices[index]
            _extend(choice["message"], part.pop("delta", None) or {})
            _extend(choice, part)

    def reply(self, closed: bool) -> Body | None:
        choices = [joined(self._choices[index]) for index in sorted(self._choices)]
        if not choices or not (closed or all(choice["finish_reason"] for choice in choices)):
            return None
        for choice in choices:
            choice["finish_reason"] = choice["finish_reason"] or "stop"
            for call in choice["message"].get("tool_calls") or []:
                call.pop("index", None)
        head = without(self._head, "obfuscation")
        return head | {"object": "chat.completion", "choices": choices}


def _extend(whole: Body, delta: Body) -> None:
    for name, piece in delta.items():
        if name == "content" and list in (type(piece), type(whole.get(name))):
            # Mistral streams its thinking as parts, and then its answer as text.
            if not isinstance(whole.get(name), list):
                whole[name] = content_parts(joined(whole.get(name)))
            whole[name] += content_parts(piece)
        elif isinstance(piece, str) and name in STREAMED_TEXT:
            append_text(whole, name, piece)
        elif isinstance(piece, dict) and isinstance(whole.get(name) or {}, dict):
            whole[name] = whole.get(name) or {}
            _extend(whole[name], piece)
        elif isinstance(piece, list) and isinstance(whole.get(name) or [], list):
            whole[name] = whole.get(name) or []
            for item in piece:
                _extend_list(name, whole[name], item)
        elif piece or whole.get(name) is None:
            whole[name] = piece


def _extend_list(name: str, items: list[Any], piece: Any) -> None:
    if name not in ("tool_calls", "reasoning_details"):
        items.append(piece)
        return
    # Some servers number every call 0, or none at all, so another id also starts another item.
    for item in reversed(items):
        if all(_agree(item, piece, key) for key in ("index", "id", "type")) and not (
            "data" in item and "data" in piece
        ):
            if piece.get("index") is not None or not lookup(piece, ("function", "name")):
                _extend(item, piece)
                return
            break
    items.append({})
    _extend(items[-1], piece)


def _agree(item: Body, piece: Body, key: str) -> bool:
    return piece.get(key) in (None, "") or item.get(key) in (None, "", piece[key])


CHAT = ChatCompletions(
    "chat/completions",
    "choices",
    {"messages": [{"role": "user", "content": CONTROL_PROMPT}]},
    ("openai", "chat"),
)
EMBEDDINGS = OpenAIEndpoint(
    "embeddings", "data", {"input": CONTROL_PROMPT}, ("openai", "embeddings")
)
