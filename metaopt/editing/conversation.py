"""A conversation with the analyzer's or the editor's model, kept inside its context window."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from metaopt.chat import Reply
from metaopt.config import ModelConfig
from metaopt.editing.brief import NoEdit
from metaopt.editing.desk import Desk
from metaopt.editing.rules import Refused
from metaopt.editing.tools import Tool
from metaopt.errors import ContextOverflow, RequestRejected
from metaopt.gateway import Caller
from metaopt.text import clip, scrub

# All in characters.
USUAL_ROOM = 300_000
LOCAL_ROOM = 5000  # a CPU reads about 100 tokens a second
CRAMPED = 12_000  # below this, the short prompts are used
LEAST_ROOM = 1000
LONGEST_OPENING = 60_000
LOCAL_REPLY_TOKENS = 300  # a small model can ramble until its context is full


class NoTools(Exception):
    """The model cannot call tools."""


@dataclass
class Abilities:
    """What a role's model can do: stated in the config, or learned from its refusals."""

    role: str
    room: int
    tools: bool | None
    schemas: bool = True

    @classmethod
    def of(cls, role: str, model: ModelConfig) -> Abilities:
        room = min(int(model.context * 2.2), USUAL_ROOM) if model.context else USUAL_ROOM
        if model.local and not model.tools:
            return cls(role, min(room, LOCAL_ROOM), tools=False)
        return cls(role, room, model.tools)

    @property
    def cramped(self) -> bool:
        return self.room < CRAMPED


class Conversation:
    def __init__(
        self,
        desk: Desk,
        able: Abilities,
        opening: Callable[[int], tuple[str, str]],
        phase: str = "",
    ) -> None:
        """`opening` writes the system and user messages, in about so many characters."""
        self.desk = desk
        self.able = able
        self._opening = opening
        self._opened: tuple[int, tuple[str, str]] | None = None
        self._turns: list[dict[str, Any]] = []
        scope = f"{able.role}{phase}:{desk.brief.attempt.id}"
        self._caller = Caller(desk.brief.bench.evaluator.gateway, scope, by_turn=True)

    def tell(self, text: str) -> None:
        self._turns.append({"role": "user", "content": text})

    async def ask(self, tools: Sequence[type[Tool]] = (), **fields: Any) -> Reply:
        able = self.able
        if tools:
            fields["tools"] = [tool.declaration() for tool in tools]
        if self._caller.config(able.role).local and not able.tools:
            fields["max_tokens"] = LOCAL_REPLY_TOKENS
        while True:
            if not able.schemas:
                fields.pop("response_format", None)
            messages = self._messages()
            try:
                reply = await self._caller.chat(able.role, messages, **fields)
                break
            except RequestRejected as refusal:
                self._learn(refusal, messages, fields)
        said = {name: value for name, value in reply.message.items() if value}
        if reply.cut_off:  # half a tool call must be neither run nor sent back
            said = {"content": clip(reply.text, 500) or "[cut off]"}
        self._turns.append({"content": "", **said, "role": "assistant"})
        return reply

    async def use_tools(self, tools: Sequence[type[Tool]]) -> bool:
        """Runs the tool calls of the last reply, and says whether there were any."""
        calls = self._turns[-1].get("tool_calls") or []
        for call in calls:
            self.able.tools = True
            done = self.desk.summary is not None
            result = "Ignored: already submitted." if done else await self._use(tools, call)
            content = clip(result, self.desk.page + 200)
            self._turns.append({"role": "tool", "tool_call_id": call.get("id"), "content": content})
        return bool(calls)

    async def _use(self, tools: Sequence[type[Tool]], call: dict[str, Any]) -> str:
        function = call.get("function") or {}
        named = {tool.name(): tool for tool in tools}
        if not (tool := named.get(function.get("name", ""))):
            return f"Error: there is no such tool. The tools are: {', '.join(named)}."
        arguments = function.get("arguments") or "{}"
        try:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            return await tool.model_validate_json(text).use(self.desk)
        except ValidationError as error:
            return f"Error: {explain(error)}"
        except Refused as refusal:
            return f"Error: {refusal}"

    def _learn(self, refusal: RequestRejected, messages: object, fields: dict[str, Any]) -> None:
        """Adapts to a refusal, or raises if there is no way to."""
        able = self.able
        if isinstance(refusal, ContextOverflow) and able.room > LEAST_ROOM:
            able.room = max(min(able.room, len(json.dumps(messages))) * 2 // 3, LEAST_ROOM)
        elif (
            "tools" in fields and not able.tools and re.search("tool|function", str(refusal), re.I)
        ):
            able.tools = False
            raise NoTools
        elif "response_format" in fields and not isinstance(refusal, ContextOverflow):
            able.schemas = False
        else:
            raise NoEdit(f"The {able.role}'s model refused the request: {refusal}")

    def _messages(self) -> list[dict[str, Any]]:
        room = self.able.room
        self.desk.page = min(room // 6, 20_000)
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


def explain(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
