"""A column of chat messages, as the text that an agent is given."""

from __future__ import annotations

from typing import Any, NamedTuple

from metaopt.chat import content_text
from metaopt.tasks.nested import as_data

INSTRUCTING = ("system", "developer")


class Conversation(NamedTuple):
    messages: list[dict[str, Any]]
    reply: str | None  # the assistant's turn that ended it, which the agent must not see

    def text(self) -> str:
        """Instructions and one question are only joined. A longer talk names its speakers."""
        spoken = [m for m in self.messages if m["role"] not in INSTRUCTING or m.get("name")]
        if len(spoken) <= 1:
            return "\n\n".join(content_text(m["content"]) for m in self.messages)
        return "\n\n".join(
            f"{m.get('name') or m['role']}: {content_text(m['content'])}" for m in self.messages
        )


def is_conversation(value: Any) -> bool:
    value = as_data(value)
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(turn, dict) and {"role", "content"} <= turn.keys() for turn in value)
    )


def read_conversation(value: Any) -> Conversation:
    """Raises ValueError for anything but messages of text, or a plain prompt."""
    if not is_conversation(value):
        if isinstance(value, str):
            return Conversation([{"role": "user", "content": value}], None)
        raise ValueError(f"should list messages with a role and content, not {value!r:.80}")
    *earlier, last = messages = as_data(value)
    for message in messages:
        for part in message["content"] if isinstance(message["content"], list) else ():
            if isinstance(part, dict) and not isinstance(part.get("text"), str):
                raise ValueError(f"holds a part of type {part.get('type')!r}, which is not text")
    if earlier and last["role"] == "assistant":
        return Conversation(earlier, content_text(last["content"]))
    return Conversation(messages, None)
