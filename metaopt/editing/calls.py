"""An agent's recorded model calls, as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metaopt.formatting import money
from metaopt.gateway.prices import token_counts
from metaopt.gateway.protocols import CHAT, ENDPOINTS
from metaopt.gateway.transcript import Turn, read_call
from metaopt.records import as_text
from metaopt.store.calls import Call
from metaopt.text import clip

SETTINGS_CHARS = 2000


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
    earlier: list[Turn] = []
    earlier_settings = None
    for number, call in enumerate(calls, start=1):
        settings, sent, received, endings = read_call(call)
        # An agent need not send the model's thinking back for a turn to be the same one.
        changed = (
            place
            for place, (new, old) in enumerate(zip(sent, earlier, strict=False))
            if new._replace(thinking="") != old._replace(thinking="")
        )
        same = next(changed, min(len(sent), len(earlier)))
        heading = "the same settings" if settings == earlier_settings else as_text(settings)
        yield "\n".join(
            [
                f"### Call {number}: {clip(heading, SETTINGS_CHARS)}",
                *([str(cost_of(call))] if with_costs else []),
                *([f"[the same {same} messages as before]"] if same else []),
                *map(_describe, sent[same:]),
                *(f"REPLY {_describe(turn)}" for turn in received),
                *(f"[finish_reason: {ending}]" for ending in endings),
            ]
        )
        earlier, earlier_settings = [*sent, *received], settings


def _describe(turn: Turn) -> str:
    parts = [f"(thinking: {turn.thinking})" if turn.thinking else "", turn.text]
    parts += [f"calls {call.name} {call.arguments}" for call in turn.calls]
    return f"[{turn.role}] " + "\n".join(filter(None, parts))
