"""What the analyzer's or the editor's model can do. The loss of an ability is always reported."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metaopt.chat import Models, Reply
from metaopt.config import ModelConfig

log = logging.getLogger("metaopt")

# All in characters.
USUAL_CHARS = 300_000
LOCAL_CHARS = 5000  # A CPU reads about 100 tokens a second.
SMALL_CONTEXT = 12_000  # Below this, the short prompts are used, and no tools.
FEWEST_CHARS = 1000
TOOLLESS_CONVERSATIONS = 3  # A model that calls no tool in so many is taken to have none.
TOOL_TEST = "This is a test of your tools. Call any one of them now, with any arguments."


@dataclass
class Abilities:
    """They are stated in the config, or learned during the run."""

    role: str
    context_chars: int
    tools: bool | None
    schemas: bool = True
    _toolless: int = 0

    @classmethod
    def of(cls, role: str, model: ModelConfig) -> Abilities:
        chars = min(int(model.context * 2.2), USUAL_CHARS) if model.context else USUAL_CHARS
        if model.local and not model.tools:
            return cls(role, min(chars, LOCAL_CHARS), tools=False)
        return cls(role, chars, model.tools)

    @property
    def has_small_context(self) -> bool:
        return self.context_chars < SMALL_CONTEXT

    @property
    def may_use_tools(self) -> bool:
        return self.tools is not False and not self.has_small_context

    def overflowed(self, chars: int) -> None:
        """A prompt of so many characters was too long."""
        self.context_chars = max(min(self.context_chars, chars * 2 // 3), FEWEST_CHARS)
        loss = ", which leaves no room for tools" if self.has_small_context else ""
        self._warn(f"has a small context, so it gets {self.context_chars:,} characters{loss}")

    def called_no_tool(self) -> bool:
        """Note a conversation that ended without a call, and say whether that is the rule."""
        if self.tools is None:
            self._toolless += 1
            if self._toolless == 1:
                self._warn("has called no tool so far. Some servers drop tools without a word")
        return self.tools is None and self._toolless >= TOOLLESS_CONVERSATIONS

    def skip_tools(self, why: str) -> None:
        self._warn(f"does without tools for one conversation: {why}")

    def lose_tools(self, why: str) -> None:
        if self.tools is not False:
            self._warn(f"goes on without tools, so it cannot read files or try edits: {why}")
        self.tools = False

    def lose_schemas(self, why: str) -> None:
        if self.schemas:
            self._warn(f"is no longer held to a JSON schema: {why}")
        self.schemas = False

    def _warn(self, what: str) -> None:
        log.warning("The %s's model %s.", self.role, what)


async def ask_for_a_tool_call(
    models: Models, role: str, tools: Sequence[Mapping[str, Any]]
) -> Reply:
    """A request that holds little but the tools, so that a refusal can only be about them."""
    return await models.chat(role, [{"role": "user", "content": TOOL_TEST}], tools=list(tools))
