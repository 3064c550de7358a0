"""An agent's recorded model calls, as text."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metaopt.formatting import money
from metaopt.gateway.conversation import SeenTurns
from metaopt.gateway.prices import token_counts
from metaopt.gateway.protocols import CHAT, ENDPOINTS
from metaopt.gateway.transcript import Turn, read_call
from metaopt.records import as_text
from metaopt.store.calls import Call
from metaopt.text import clip

SETTINGS_CHARS = 2000
LONG_TRACE, TURN_CHARS = 30, 2000  # Past this many calls, each message is cut to this length.


class CallCost(NamedTuple):
    tokens_in: int
    tokens_out: int
    dollars: float
    seconds: float

    def __str__(self) -> str:
        tokens = f"{self.tokens_in:,} tokens in, {self.tokens_out:,} out"
        return f"[{tokens}, {money(self.dollars)}, {self.seconds:.2f} s]"


def cost_of(call: Call) -> CallCost:
    tokens = token_counts(ENDPOINTS.get(call.endpoint, CHAT), call.request, call.response)
    return CallCost(*tokens, call.dollars, call.seconds)


def describe_calls(calls: Sequence[Call], with_costs: bool = False) -> Iterator[str]:
    """A conversation's settings and earlier turns are shown once, not again with every call."""
    seen, earlier_settings = SeenTurns(), None
    is_long = len(calls) > LONG_TRACE
    for number, call in enumerate(calls, start=1):
        settings, sent, received, endings = read_call(call)
        new = seen.new_in(sent, received)
        same, chars = len(sent) - len(new), TURN_CHARS if is_long and number > 1 else sys.maxsize
        heading = "the same settings" if settings == earlier_settings else as_text(settings)
        yield "\n".join(
            [
                f"### Call {number}: {clip(heading, SETTINGS_CHARS)}",
                *([str(cost_of(call))] if with_costs else []),
                *([f"[the same {same} messages as before]"] if same else []),
                *(clip(_describe(turn), chars) for turn in new),
                *(f"REPLY {clip(_describe(turn), chars)}" for turn in received),
                *(f"[finish_reason: {ending}]" for ending in endings),
            ]
        )
        earlier_settings = settings


def _describe(turn: Turn) -> str:
    parts = [f"(thinking: {turn.thinking})" if turn.thinking else "", turn.text]
    parts += [f"calls {call.name} {call.arguments}" for call in turn.calls]
    return f"[{turn.role}] " + "\n".join(filter(None, parts))
