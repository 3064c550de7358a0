"""A whole reply, sent as the event stream that the agent asked for.

The provider is never asked to stream, so a reply that breaks halfway can be retried unseen.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

Event = dict[str, Any]


def chat_stream(request: Mapping[str, Any], completion: Mapping[str, Any]) -> str:
    head = {name: value for name, value in completion.items() if name not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    chunks = []
    for index, choice in enumerate(completion["choices"]):
        delta = {"role": "assistant", **choice["message"]}
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": n} for n, call in enumerate(calls)]
        body = {"delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
        end: Event = {"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        chunks += [head | {"choices": [{"index": index, **part}]} for part in (body, end)]
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append(head | {"choices": [], "usage": completion.get("usage")})
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


def response_stream(response: Mapping[str, Any]) -> str:
    return "".join(
        f"event: response.{kind}\ndata: "
        f"{json.dumps({'type': f'response.{kind}', 'sequence_number': number, **event})}\n\n"
        for number, (kind, event) in enumerate(_response_events(response))
    )


def _response_events(response: Mapping[str, Any]) -> Iterator[tuple[str, Event]]:
    started: Event = {
        "response": {**response, "status": "in_progress", "output": [], "usage": None}
    }
    yield "created", started
    yield "in_progress", started
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item.get("id")}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}
        yield "output_item.added", place | {"item": item | empty.get(item.get("type"), {})}
        if item.get("type") == "function_call":
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            done = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.done", place | done
        elif item.get("type") == "message":
            for number, part in enumerate(item["content"]):
                yield from _part_events(place | {"content_index": number}, part)
        yield "output_item.done", place | {"item": item}
    ending = "incomplete" if response.get("status") == "incomplete" else "completed"
    yield ending, {"response": response}


def _part_events(place: Event, part: Event) -> Iterator[tuple[str, Event]]:
    is_text = part.get("type") == "output_text"
    yield "content_part.added", place | {"part": part | {"text": ""} if is_text else part}
    if is_text:
        yield "output_text.delta", place | {"delta": part["text"], "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
    yield "content_part.done", place | {"part": part}
