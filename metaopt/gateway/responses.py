"""The Responses API, for providers that serve only Chat Completions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from metaopt.chat import content_text
from metaopt.errors import RequestRejected
from metaopt.gateway.prices import token_counts

SAME_IN_BOTH = ("model", "temperature", "top_p", "parallel_tool_calls")


def as_chat_request(request: Mapping[str, Any], token_limit_field: str) -> dict[str, Any]:
    if request.get("previous_response_id") or request.get("conversation"):
        raise RequestRejected("this provider keeps no conversations; send the whole input")
    chat = {name: request[name] for name in SAME_IN_BOTH if name in request}
    try:
        chat["messages"] = _messages(request)
        if tools := request.get("tools"):
            chat["tools"] = [_nested(tool) for tool in tools]
        if choice := request.get("tool_choice"):
            chat["tool_choice"] = choice if isinstance(choice, str) else _nested(choice)
        if shape := (request.get("text") or {}).get("format"):
            chat["response_format"] = _nested(shape) if shape["type"] == "json_schema" else shape
    except (KeyError, TypeError, AttributeError) as error:
        raise RequestRejected(f"a malformed Responses request ({error!r})") from None
    if limit := request.get("max_output_tokens"):
        chat[token_limit_field] = limit
    return chat


def as_response(request: Mapping[str, Any], completion: Mapping[str, Any]) -> dict[str, Any]:
    choice = completion["choices"][0]
    name, output = completion.get("id", "chat"), []
    if text := content_text(choice["message"].get("content")):
        part = {"type": "output_text", "text": text, "annotations": []}
        message = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [part]}
        output.append(message | {"status": "completed"})
    for call in choice["message"].get("tool_calls") or []:
        ids = {"id": f"fc_{call['id']}", "call_id": call["id"]}
        output.append({"type": "function_call", "status": "completed", **ids, **call["function"]})
    cut_off = choice.get("finish_reason") == "length"
    sent, received = token_counts(request, completion)
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": completion.get("created", 0),
        "model": request["model"],
        "status": "incomplete" if cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "output": output,
        "tools": request.get("tools", []),
        "tool_choice": request.get("tool_choice", "auto"),
        "parallel_tool_calls": request.get("parallel_tool_calls", True),
        "usage": {
            "input_tokens": sent,
            "output_tokens": received,
            "total_tokens": sent + received,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Chat Completions wraps in a table named by `type` what Responses lays beside it."""
    return {"type": flat["type"], flat["type"]: {k: v for k, v in flat.items() if k != "type"}}


def _messages(request: Mapping[str, Any]) -> list[dict[str, Any]]:
    items = request.get("input", [])
    messages: list[dict[str, Any]] = []
    if request.get("instructions"):
        messages.append({"role": "system", "content": request["instructions"]})
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        match item.get("type", "message"):
            case "message":
                role = "system" if item["role"] == "developer" else item["role"]
                messages.append({"role": role, "content": _content(item["content"])})
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["call_id"], "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output":
                result = content_text(item["output"])
                messages.append(
                    {"role": "tool", "tool_call_id": item["call_id"], "content": result}
                )
    return messages


def _content(content: Any) -> Any:
    if isinstance(content, str) or all("text" in part for part in content):
        return content_text(content)
    return [
        {"type": "text", "text": part["text"]}
        if "text" in part
        else {"type": "image_url", "image_url": {"url": part["image_url"]}}
        for part in content
    ]
