"""Rows, and how the names of their columns are matched."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from metaopt.errors import InputError
from metaopt.records import as_text

QUOTED = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""")


class Row(NamedTuple):
    where: str  # such as "tasks.csv, row 7", for messages
    values: dict[str, Any]


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value != value  # pandas writes NaN for a missing value


def label_text(value: object) -> str:
    """A cell that names something, such as an id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas turns a column of whole numbers with a gap into floats
    return "" if is_blank(value) else as_text(value).strip()


def list_in_cell(cell: str) -> Any:
    """A list as JSON, pandas or numpy writes it, the last with no commas. Raises ValueError."""
    with suppress(ValueError):
        return from_json(cell)
    if not QUOTED.sub("", cell).strip("[], \n"):
        with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(quoted) for quoted in QUOTED.findall(cell)]
    raise ValueError(f"{cell!r:.60} is not a list")


def loose(name: object) -> str:
    """A column's name without its case, spaces, underscores and hyphens."""
    return "".join(str(name).casefold().split()).replace("_", "").replace("-", "")


def spell(names: Iterable[object], columns: Sequence[str], where: str) -> list[str]:
    """`names`, with those that stand for one of `columns` spelled as it is."""
    given = [str(name).strip() for name in names]
    missing = {loose(column): column for column in columns if column not in given}
    # promptfoo's `__expected` is never made of a variable that is named `expected`.
    missing = {name: column for name, column in missing.items() if not column.startswith("__")}
    spelled = [name if name in columns else missing.get(loose(name), name) for name in given]
    seen = set()
    for name in spelled:
        if name in seen:
            raise InputError(f"{where}: two columns are named {name!r}. Rename one of them.")
        seen.add(name)
    return spelled


def object_rows(objects: Iterable[tuple[str, Any]], columns: Sequence[str]) -> Iterator[Row]:
    """Rows from mappings, each given with its place. Those that hold nothing are skipped."""
    keys: tuple[object, ...] = ()
    names: list[str] = []
    for where, item in objects:
        if not isinstance(item, dict | Mapping):
            raise InputError(
                f"{where}: each row should be an object with named fields, not {item!r:.60}."
            )
        if all(map(is_blank, item.values())):
            continue
        if tuple(item) != keys:
            keys = tuple(item)
            names = spell(keys, columns, where)
        yield Row(where, dict(zip(names, item.values(), strict=True)))
