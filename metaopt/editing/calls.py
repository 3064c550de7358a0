"""An agent's recorded model calls, as text."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from metaopt.chat import content_text
from metaopt.records import as_text
from metaopt.store.calls import Call
from metaopt.text import clip


def describe_calls(calls: Sequence[Call]) -> Iterator[str]:
    """A conversation's earlier turns are shown once, not again with every call."""
    earlier: list[str] = []
    for number, call in enumerate(calls, start=1):
        sent = [_message(message) for message in _messages(call.request)]
        replies = [choice["message"] for choice in call.response.get("choices", [])]
        received = [_message(message) for message in replies or call.response.get("output", [])]
        pairs = enumerate(zip(sent, earlier, strict=False))
        same = next((n for n, (new, old) in pairs if new != old), min(len(sent), len(earlier)))
        settings = {
            k: v for k, v in call.request.items() if k not in ("messages", "input", "instructions")
        }
        endings = {str(c.get("finish_reason")) for c in call.response.get("choices", [])} - {"stop"}
        yield "\n".join(
            [
                f"### Call {number}: {clip(json.dumps(settings, ensure_ascii=False), 2000)}",
                *([f"[the same {same} messages as before]"] if same else []),
                *sent[same:],
                *(f"REPLY {reply}" for reply in received),
                *(f"[finish_reason: {ending}]" for ending in endings),
            ]
        )
        earlier = [*sent, *received]


def _messages(request: Mapping[str, Any]) -> list[Any]:
    given = request.get("messages") or request.get("input") or []
    system = (
        [{"role": "system", "content": request["instructions"]}]
        if request.get("instructions")
        else []
    )
    return [*system, *(given if isinstance(given, list) else [given])]


def _message(message: Any) -> str:
    if not isinstance(message, dict) or "role" not in message:
        return f"[user] {message}" if isinstance(message, str) else as_text(message)
    thought = message.get("reasoning") or message.get("reasoning_content")
    parts = [f"(thinking: {thought})" if thought else "", content_text(message.get("content"))]
    parts += [f"calls {as_text(call)}" for call in message.get("tool_calls") or []]
    return f"[{message['role']}] " + "\n".join(filter(None, parts))
