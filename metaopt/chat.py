"""How metaopt's own code talks to a model. The gateway implements it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from metaopt.config import ModelConfig

Message = Mapping[str, Any]


class ToolCall(NamedTuple):
    name: str
    arguments: str  # JSON


@dataclass(frozen=True, slots=True)
class Reply:
    text: str  # without any reasoning
    message: Message  # with tool calls and reasoning state; send it back whole
    cut_off: bool  # by the token limit
    filtered: bool = False  # The provider's filter, or the model, declined to answer.


class Models(Protocol):
    """Calls are retried, priced, recorded and, after a restart, not paid for again."""

    async def chat(self, role: str, messages: Sequence[Message], **fields: Any) -> Reply:
        """`role` names a `[models]` table. Raises RequestRejected for a refused request."""

    def config(self, role: str) -> ModelConfig:
        """The table that serves `role`."""


def content_text(content: object) -> str:
    """The text of a message's content, which may be a list of parts."""
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else ""
