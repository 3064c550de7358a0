"""An agent's recorded model calls, as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from metaopt.gateway.transcript import Turn, read_call
from metaopt.records import as_text
from metaopt.store.calls import Call
from metaopt.text import clip

SETTINGS_CHARS = 2000


def describe_calls(calls: Sequence[Call]) -> Iterator[str]:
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
