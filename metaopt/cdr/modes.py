"""Asking a bare model for one answer, in one of the benchmark's prompt modes."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from metaopt.cdr.rows import PromptedRow
from metaopt.chat import Message, Models
from metaopt.errors import RequestRejected

Mode = Literal["direct", "few_shot", "plan_first", "state_aware"]

LOCAL_TOKENS = 1024  # beyond the text's own, since a small model may never stop


@cache
def _wording() -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / "prompts/modes.toml").read_text(encoding="utf-8"))


def conversation(row: PromptedRow, variant: int, mode: Mode) -> list[Message]:
    """As in the benchmark, rows that want JSON ignore the mode."""
    wording = _wording()
    mode = mode if row.output_format == "tagged_text" else "direct"
    form = wording["formats"].get(row.output_format, wording["formats"]["tagged_text"])
    rules = f"{form}\n{wording['modes'][mode]}".strip()

    def question(request: str, text: str) -> Message:
        return {"role": "user", "content": f"{request}\n\n<input>{text}</input>\n\n{rules}"}

    messages: list[Message] = [{"role": "system", "content": wording["system"]}]
    for example in wording["examples"] if mode == "few_shot" else []:
        messages.append(question(example["request"], example["text"]))
        messages.append({"role": "assistant", "content": example["answer"]})
    return [*messages, question(row.variants[variant].user_requirement, row.input_text)]


@dataclass
class BareModel:
    """The `default` model, at temperature 0 unless it refuses that, as reasoning models do."""

    mode: Mode
    temperature: float | None = 0

    async def ask(self, models: Models, row: PromptedRow, variant: int) -> str:
        """Raises RequestRejected."""
        messages, temperature = conversation(row, variant, self.mode), self.temperature
        is_local = models.config("default").local
        limit = len(row.input_text.encode()) + LOCAL_TOKENS if is_local else None
        try:
            reply = await models.chat(
                "default", messages, temperature=temperature, max_tokens=limit
            )
        except RequestRejected as error:
            if temperature is None or "temperature" not in str(error).lower():
                raise
            self.temperature = None
            return await self.ask(models, row, variant)
        return reply.text
