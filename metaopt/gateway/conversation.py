"""An agent's calls as one conversation, though each call repeats what came before it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from metaopt.chat import ToolCall
from metaopt.formatting import one_line
from metaopt.gateway.transcript import Turn, read_call
from metaopt.records import as_text
from metaopt.store.calls import Call

COMMAND_BLOCK = re.compile(r"```\w*(?:sh|bash|shell)\w*\n(.*?)```", re.DOTALL)
COMMAND_CHARS, RESULT_CHARS = 300, 160


class SeenTurns:
    """Tells what is new in a call, also when an agent drops old turns or runs several threads."""

    def __init__(self) -> None:
        self._seen: set[Turn] = set()

    def new_in(self, sent: list[Turn], received: list[Turn]) -> list[Turn]:
        """What follows the model's last turn is new, even if a command printed the same before."""
        last = max((at for at, turn in enumerate(sent) if turn.role == "assistant"), default=-1)
        # An agent need not send the model's thinking back for a turn to be the same one.
        plain = [turn._replace(thinking="") for turn in (*sent, *received)]
        new = [
            turn for at, turn in enumerate(sent) if plain[at] not in self._seen or 0 <= last < at
        ]
        self._seen.update(plain)
        return new


def conversation(calls: Iterable[Call]) -> Iterator[tuple[Turn, bool]]:
    """Each turn once, with whether a model really gave it."""
    seen = SeenTurns()
    for _, sent, received, _ in map(read_call, calls):
        yield from ((turn, False) for turn in seen.new_in(sent, received))
        yield from ((turn, True) for turn in received)


def messages(calls: Iterable[Call]) -> list[dict[str, Any]]:
    """The trace as a grader gets it. A tool call counts only if a model made it."""
    return [
        {
            "role": turn.role,
            "content": turn.text,
            "tool_calls": [{"name": c.name, "arguments": _arguments(c)} for c in turn.calls],
        }
        for turn, is_reply in conversation(calls)
        if is_reply or turn.role != "assistant"
    ]


def commands(calls: Iterable[Call]) -> str:
    """A line for each command or other tool call, and under it the gist of its result."""
    lines, number, is_waiting = [], 0, False
    for turn, is_reply in conversation(calls):
        if is_reply:
            asked = list(map(_command, turn.calls)) or COMMAND_BLOCK.findall(turn.text)
            for command in asked:
                lines.append(f"{(number := number + 1)}. {one_line(command, COMMAND_CHARS)}")
            is_waiting = is_waiting or bool(asked)
        elif turn.role == "tool" or (is_waiting and turn.role == "user"):
            lines.append(f"   > {_gist(turn.text)}")
            is_waiting = False
    return "\n".join(lines)


def _command(call: ToolCall) -> str:
    given = _arguments(call)
    command = isinstance(given, dict) and (given.get("command") or given.get("cmd"))
    return as_text(command) if command else f"{call.name} {as_text(given)}"


def _arguments(call: ToolCall) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(call.arguments)
    return call.arguments


def _gist(result: str) -> str:
    """Both ends, since an error comes last."""
    text, half = " ".join(result.split()), RESULT_CHARS // 2
    return text if len(text) <= RESULT_CHARS else f"{text[:half]} … {text[-half:]}"
