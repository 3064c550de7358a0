"""A conversation with the analyzer's or the editor's model, kept inside its context window.

What has been sent is never changed: providers cache a prompt by its beginning, and bind a model's
reasoning to what came before it. A conversation that grows too long starts afresh from a summary.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from metaopt.chat import Message, Reply, ToolCall, content_text
from metaopt.editing.abilities import FEWEST_CHARS, Abilities, ask_for_a_tool_call
from metaopt.editing.brief import NoEdit, prompt
from metaopt.errors import ContextOverflow, RequestRejected
from metaopt.gateway import Caller, Gateway
from metaopt.gateway.faults import Refusal
from metaopt.gateway.protocols import CHAT
from metaopt.records import as_text
from metaopt.store.calls import Call
from metaopt.text import clip, scrub

LONGEST_OPENING = 150_000  # characters
# Shares of the context. A fresh start has a shorter opening, to leave room for the notes and work.
OPENING, FRESH_OPENING, NOTES, LATEST_RESULTS = 0.6, 0.4, 0.1, 0.15
LOCAL_REPLY_TOKENS = 300  # A small model can ramble until its context is full.
TRIES = 3  # Some providers refuse a request when the model's own reply to it was malformed.
CHARS_PER_WORD, MOST_WORDS = 8, 1500


class NoTools(Exception):
    """The model cannot call tools, or does not in this conversation."""


class Conversation:
    def __init__(
        self,
        gateway: Gateway,
        scope: str,
        model: Abilities,
        opening: Callable[[int], tuple[str, str]],
        recorded: Sequence[Call] = (),
    ) -> None:
        """`opening` writes the system and user messages, in about so many characters.

        `recorded` has the calls of this scope that were finished before a restart.
        """
        # A request for a summary is one message, and no part of the conversation.
        self._recorded = [c for c in recorded if len(c.request.get("messages", ())) > 1]
        self.model = model
        self._write_opening = opening
        self._opening: list[Message] = []
        self._room = 0  # the context for which the opening was written
        self._notes = ""  # on the conversations that this one continues
        self._turns: list[dict[str, Any]] = []
        self._caller = Caller(gateway, scope, by_turn=True)

    def take_over(self, earlier: Conversation) -> None:
        """Go on from all that `earlier` has sent, which its provider has cached."""
        self._opening, self._room = earlier._opening, earlier._room
        self._notes, self._turns = earlier._notes, earlier._turns

    def forget(self) -> None:
        """The next request has a new opening, and nothing else."""
        self._opening, self._notes, self._turns = [], "", []

    def tell(self, text: str) -> None:
        # Some providers refuse a user's turn right after a tool's, which has not been sent yet.
        if self._turns and self._turns[-1]["role"] != "assistant":
            self._turns[-1]["content"] += f"\n\n{scrub(text)}"
        else:
            self._turns.append({"role": "user", "content": scrub(text)})

    async def ask(self, tools: Sequence[Mapping[str, Any]] = (), **fields: Any) -> Reply:
        model = self.model
        if tools:
            fields["tools"] = list(tools)
        if self._caller.config(model.role).local and not model.tools:
            fields["max_tokens"] = LOCAL_REPLY_TOKENS
        if not model.schemas:
            fields.pop("response_format", None)
        if not self._opening or (self._turns and self._length() > model.context_chars):
            await self._start()
        try:
            reply = await self._send(fields)
        except RequestRejected as refusal:
            reply = await self._adapt(refusal, fields)
        if reply.filtered and not reply.text:
            raise NoEdit(f"The {model.role}'s provider filtered the request.")
        self._restore_prompt(reply, fields)
        self._turns.append(_as_sent_back(reply))
        return reply

    async def use_tools(self, use: Callable[[ToolCall], Awaitable[str]]) -> list[ToolCall]:
        """Run the tool calls of the last reply, and return them."""
        calls = self._turns[-1].get("tool_calls") or []
        for call in calls:
            self.model.tools = True
            result = scrub(await use(_tool_call(call)))
            self._turns.append({"role": "tool", "tool_call_id": call.get("id"), "content": result})
        return list(map(_tool_call, calls))

    def _restore_prompt(self, reply: Reply, fields: Mapping[str, Any]) -> None:
        """A replayed reply must follow what it was written for, though the evidence has moved."""
        for call in self._recorded:
            is_replayed = CHAT.chat_choices(call.response)[0]["message"] == reply.message
            if is_replayed and call.request.get("tools") == fields.get("tools"):
                system, user, *self._turns = call.request["messages"]
                self._opening = [system, user]
                self._recorded.remove(call)
                return

    async def _send(self, fields: Mapping[str, Any]) -> Reply:
        model, refusals = self.model, 0
        while True:
            try:
                return await self._caller.chat(model.role, [*self._opening, *self._turns], **fields)
            except ContextOverflow as overflow:
                if self._room <= FEWEST_CHARS:
                    raise self._no_edit(overflow) from None
                model.overflowed(min(self._length(), self._room))
                await self._start()
            except Refusal:
                if (refusals := refusals + 1) == TRIES:
                    raise

    async def _adapt(self, refusal: RequestRejected, fields: dict[str, Any]) -> Reply:
        """An ability is given up only when a second request shows that it was the cause."""
        model = self.model
        if "tools" in fields and not model.tools:
            try:
                await ask_for_a_tool_call(self._caller, model.role, fields["tools"])
            except RequestRejected:
                model.lose_tools(f"its provider refuses them ({refusal})")
                raise NoTools from None
            model.skip_tools(f"its provider refused a request with them ({refusal})")
            raise NoTools
        if fields.pop("response_format", None):
            with suppress(RequestRejected):
                reply = await self._send(fields)
                model.lose_schemas(f"its provider refuses one ({refusal})")
                return reply
        raise self._no_edit(refusal)

    def _no_edit(self, refusal: RequestRejected) -> NoEdit:
        return NoEdit(f"The {self.model.role}'s model refused the request: {refusal}")

    async def _start(self) -> None:
        """Write the opening, with notes in place of any turns so far."""
        room = self._room = self.model.context_chars
        if self._turns:
            self._notes, self._turns = await self._summary(room), []
        share = FRESH_OPENING if self._notes else OPENING
        system, user = self._write_opening(min(int(room * share), LONGEST_OPENING))
        if self._notes:
            notes = clip(self._notes, int(room * (NOTES + LATEST_RESULTS)))
            user += f"\n\n{prompt('resumed', notes=notes)}"
        self._opening = [
            {"role": "system", "content": scrub(system)},
            {"role": "user", "content": scrub(user)},
        ]

    async def _summary(self, room: int) -> str:
        """The model's notes on its work, and then the results that it has not seen yet."""
        replies = [place for place, turn in enumerate(self._turns) if turn["role"] == "assistant"]
        latest = max(replies, default=0)
        notes = "\n\n".join([self._notes, *map(_describe, self._turns[:latest])]).strip()
        if len(notes) > room * NOTES and not self.model.has_small_context:
            words = min(int(room * NOTES) // CHARS_PER_WORD, MOST_WORDS)
            text = prompt("handover", words=words, transcript=clip(notes, int(room * OPENING)))
            with suppress(RequestRejected):  # The transcript's two ends will do instead.
                request = [{"role": "user", "content": scrub(text)}]
                reply = await self._caller.chat(self.model.role, request, cache_control=None)
                notes = reply.text or notes
        unseen = "\n\n".join(map(_describe, self._turns[latest:]))
        return f"{clip(notes, int(room * NOTES))}\n\n{clip(unseen, int(room * LATEST_RESULTS))}"

    def _length(self) -> int:
        """In characters, as the model reads it."""
        return sum(
            len(_describe(message)) + len(as_text(message.get("reasoning_content") or ""))
            for message in (*self._opening, *self._turns)
        )


def _as_sent_back(reply: Reply) -> dict[str, Any]:
    """Reasoning state goes back even when it is empty. Servers refuse other empty fields."""
    if reply.cut_off or not (reply.text or reply.message.get("tool_calls")):
        # Half a tool call must be neither run nor sent back, and nor must reasoning on its own.
        return {"role": "assistant", "content": scrub(clip(reply.text, 500)) or "[no text]"}
    kept = {k: v for k, v in reply.message.items() if v or k.startswith("reasoning")}
    content = kept.get("content", "")
    return kept | {
        "role": "assistant",
        "content": scrub(content) if isinstance(content, str) else content,
    }


def _tool_call(call: Mapping[str, Any]) -> ToolCall:
    function = call.get("function") or {}
    return ToolCall(function.get("name", ""), as_text(function.get("arguments") or "{}"))


def _describe(message: Message) -> str:
    calls = map(_tool_call, message.get("tool_calls") or [])
    lines = [
        content_text(message.get("content")),
        *(f"calls {c.name} {c.arguments}" for c in calls),
    ]
    return f"[{message['role']}] " + "\n".join(filter(None, lines))
