"""Reading JSON out of an answer, and saying where it differs from the expected value."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json

from metaopt.fitness.quoting import quote

FAULTS_SHOWN = 5
SHOWN_CHARACTERS = 80

_MISSING = object()


def parse_json(text: str) -> Any:
    """Parse JSON. Raises ValueError, also for NaN, huge integers and deep nesting."""
    return from_json(text, allow_inf_nan=False)


def json_in(answer: str) -> Any:
    """The whole answer as JSON, or else the content of its only code fence."""
    try:
        return parse_json(answer)
    except ValueError:
        pieces = answer.split("```", 3)
        if len(pieces) != 3:
            raise
    return parse_json(pieces[1].removeprefix("json").removeprefix("JSON"))


class Mismatch(NamedTuple):
    message: str
    weight: int  # in plain values


class JsonComparison:
    def __init__(
        self, wanted: Any, given: Any, extra_keys: bool = False, ignore_order: bool = False
    ) -> None:
        self.extra_keys, self.ignore_order = extra_keys, ignore_order
        self.faults = list(self._faults(wanted, given, "$"))
        self.score = max(0.0, 1 - sum(fault.weight for fault in self.faults) / _size(wanted))

    def summary(self) -> str:
        shown = " ".join(fault.message for fault in self.faults[:FAULTS_SHOWN])
        more = len(self.faults) - FAULTS_SHOWN
        return f"{shown} And {more:,} more." if more > 0 else shown

    def _faults(self, wanted: Any, given: Any, path: str) -> Iterator[Mismatch]:
        if given is _MISSING:
            yield Mismatch(f"{path} is missing, and should be {_show(wanted)}.", _size(wanted))
        elif isinstance(wanted, dict) and isinstance(given, dict):
            for key, item in wanted.items():
                yield from self._faults(item, given.get(key, _MISSING), f"{path}.{key}")
            if not self.extra_keys and (extra := [key for key in given if key not in wanted]):
                names = quote(", ".join(extra), SHOWN_CHARACTERS)
                yield Mismatch(f"{path} has unexpected keys: {names}.", len(extra))
        elif isinstance(wanted, list) and isinstance(given, list):
            if (surplus := len(given) - len(wanted)) > 0:
                yield Mismatch(
                    f"{path} should have {len(wanted)} items, not {len(given)}.", surplus
                )
            aligned = self._aligned(wanted, given) if self.ignore_order else given
            for index, item in enumerate(wanted):
                other = aligned[index] if index < len(aligned) else _MISSING
                yield from self._faults(item, other, f"{path}[{index}]")
        elif wanted != given or isinstance(wanted, bool) != isinstance(given, bool):
            yield Mismatch(f"{path} should be {_show(wanted)}, not {_show(given)}.", _size(wanted))

    def _aligned(self, wanted: list[Any], given: list[Any]) -> list[Any]:
        """`given`, with each item moved to where an equal one is wanted."""
        left = given[: 2 * len(wanted)]  # a longer list has failed anyway
        found = {}
        # The largest choose first: with extra keys allowed, a small object fits several items.
        for index in sorted(range(len(wanted)), key=lambda index: -_size(wanted[index])):
            for position, item in enumerate(left):
                if self._equal(wanted[index], item):
                    found[index] = left.pop(position)
                    break
        rest = iter(left)
        return [found[i] if i in found else next(rest, _MISSING) for i in range(len(wanted))]

    def _equal(self, wanted: Any, given: Any) -> bool:
        if not isinstance(wanted, dict | list) and wanted != given:
            return False
        return next(self._faults(wanted, given, ""), None) is None


def _size(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return sum(map(_size, items)) or 1


def _show(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"
