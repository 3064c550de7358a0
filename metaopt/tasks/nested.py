"""Fields inside a row's objects and lists, named by a path such as `inputs.question`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

MISSING = object()
DEEPEST_LISTED = 3


def value_at(value: Any, steps: Sequence[str]) -> Any:
    """The field, or MISSING. A number picks from a list, and a name from each of its items."""
    if not steps:
        return value
    value, step = as_data(value), steps[0]
    if isinstance(value, dict):
        return value_at(value[step], steps[1:]) if step in value else MISSING
    if not isinstance(value, list):
        return MISSING
    if step.removeprefix("-").isdecimal():
        is_there = -len(value) <= int(step) < len(value)
        return value_at(value[int(step)], steps[1:]) if is_there else MISSING
    items = [value_at(item, steps) for item in value]
    return MISSING if any(item is MISSING for item in items) else items


def as_data(value: Any) -> Any:
    """The object or list in a cell that holds one as JSON. Any other value is unchanged."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(value)
    return value


def paths_in(values: Mapping[str, Any], depth: int = 1) -> Iterator[str]:
    """The name of each field, and the paths of those in its objects."""
    for name, value in values.items():
        yield name
        if depth < DEEPEST_LISTED and isinstance(inner := as_data(value), dict):
            yield from (f"{name}.{path}" for path in paths_in(inner, depth + 1))
