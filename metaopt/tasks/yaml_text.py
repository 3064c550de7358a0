"""YAML as JSON values. It follows YAML 1.2, in which `no`, `007` and `1:30` are not booleans or
numbers in another base."""

from __future__ import annotations

import json
import re
from typing import Any, ClassVar

import yaml

from metaopt.tasks.limits import MAX_DEPTH, MAX_FILE_BYTES

SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]*)",
    "float": r"-?(?:0|[1-9][0-9]*)\.[0-9]+",
    "merge": r"<<",
}
VALUE_BYTES = 100  # about what the smallest value takes in memory


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{v})\\Z")) for tag, v in SCALARS.items()
        ]
    }


def parse_yaml(text: str) -> Any:
    """Raises ValueError."""
    try:
        _check_limits(text)
        return json.loads(json.dumps(yaml.load(text, _Loader), default=str))
    except (yaml.YAMLError, TypeError) as error:
        raise ValueError(" ".join(str(error).replace('"<unicode string>", ', "").split())) from None


def _check_limits(text: str) -> None:
    """Aliases can make a short file huge, and the loader recurses in C."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    size = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = VALUE_BYTES + len(event.value)
            size += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += VALUE_BYTES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = size - before
        if len(opened) > MAX_DEPTH:
            raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if size > MAX_FILE_BYTES:
            raise ValueError(f"it unfolds to over {MAX_FILE_BYTES / 1e9:g} GB")
