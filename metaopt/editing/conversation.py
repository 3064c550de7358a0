"""A conversation with the analyzer's or the editor's model, kept inside its context window."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from metaopt.chat import Reply
from metaopt.config import ModelConfig
from metaopt.editing.brief import NoEdit
from metaopt.errors import ContextOverflow, RequestRejected
from metaopt.gateway import Caller, Gateway
from metaopt.records import as_text
from metaopt.text import clip, scrub

# All in characters.
USUAL_CHARS = 300_000
LOCAL_CHARS = 5000  # a CPU reads about 100 tokens a second
SMALL_CONTEXT = 12_000  # below this, the short prompts are used
FEWEST_CHARS = 1000
LONGEST_OPENING = 150_000
LOCAL_REPLY_TOKENS = 300  # a small model can ramble until its context is full


class NoTools(Exception):
    """The model cannot call tools."""


@dataclass
class Abilities:
    """What a role's model can do: stated in the config, or learned from its refusals."""

    role: str
    context_chars: int
    tools: bool | None
    schemas: bool = True

    @classmethod
    def of(cls, role: str, model: ModelConfig) -> Abilities:
        chars = min(int(model.context * 2.2), USUAL_CHARS) if model.context else USUAL_CHARS
        if model.local and not model.tools:
            return cls(role, min(chars, LOCAL_CHARS), tools=False)
        return cls(role, chars, model.tools)

    @property
    def has_small_context(self) -> bool:
        return self.context_chars < SMALL_CONTEXT


class ToolCall(NamedTuple):
    name: str
    arguments: str  # JSON


class Conversation:
    def __init__(
        self,
        gateway: Gateway,
        scope: str,
        model: Abilities,
        opening: Callable[[int], tuple[str, str]],
    ) -> None:
        """`opening` writes the system and user messages, in about so many characters."""
        self.model = model
        self._opening = opening
        self._opened: tuple[int, tuple[str, str]] | None = None
        self._turns: list[dict[str, Any]] = []
        self._caller = Caller(gateway, scope, by_turn=True)

    def tell(self, text: str) -> None:
        self._turns.append({"role": "user", "content": text})

    async def ask(self, tools: Sequence[Mapping[str, Any]] = (), **fields: Any) -> Reply:
        model = self.model
        if tools:
            fields["tools"] = list(tools)
        if self._caller.config(model.role).local and not model.tools:
            fields["max_tokens"] = LOCAL_REPLY_TOKENS
        while True:
            if not model.schemas:
                fields.pop("response_format", None)
            messages = self._messages()
            try:
                reply = await self._caller.chat(model.role, messages, **fields)
                break
            except RequestRejected as refusal:
                self._learn(refusal, messages, fields)
        said = {name: value for name, value in reply.message.items() if value}
        if reply.cut_off:  # half a tool call must be neither run nor sent back
            said = {"content": clip(reply.text, 500) or "[cut off]"}
        self._turns.append({"content": "", **said, "role": "assistant"})
        return reply

    async def use_tools(self, use: Callable[[ToolCall], Awaitable[str]]) -> bool:
        """Run the tool calls of the last reply, and say whether there were any."""
        calls = self._turns[-1].get("tool_calls") or []
        for call in calls:
            self.model.tools = True
            function = call.get("function") or {}
            arguments = as_text(function.get("arguments") or "{}")
            result = await use(ToolCall(function.get("name", ""), arguments))
            self._turns.append({"role": "tool", "tool_call_id": call.get("id"), "content": result})
        return bool(calls)

    def _learn(self, refusal: RequestRejected, messages: object, fields: dict[str, Any]) -> None:
        """Adapts to a refusal, or raises if there is no way to."""
        model = self.model
        if isinstance(refusal, ContextOverflow) and model.context_chars > FEWEST_CHARS:
            model.context_chars = max(
                min(model.context_chars, len(json.dumps(messages))) * 2 // 3, FEWEST_CHARS
            )
        elif (
            "tools" in fields and not model.tools and re.search("tool|function", str(refusal), re.I)
        ):
            model.tools = False
            raise NoTools
        elif "response_format" in fields and not isinstance(refusal, ContextOverflow):
            model.schemas = False
        else:
            raise NoEdit(f"The {model.role}'s model refused the request: {refusal}")

    def _messages(self) -> list[dict[str, Any]]:
        room = self.model.context_chars
        if not self._opened or self._opened[0] != room:
            self._opened = room, self._opening(min(room * 3 // 5, LONGEST_OPENING))
        system, user = self._opened[1]
        # The oldest tool results go first; they can be asked for again.
        excess = len(system) + len(user) + len(json.dumps(self._turns)) - room
        for turn in self._turns:
            if excess > 0 and turn["role"] == "tool":
                shorter = clip(turn["content"], max(len(turn["content"]) - excess, 200))
                excess -= len(turn["content"]) - len(shorter)
                turn["content"] = shorter
        opening = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        return [
            {**turn, "content": scrub(turn["content"])}
            if isinstance(turn["content"], str)
            else turn
            for turn in (*opening, *self._turns)
        ]
