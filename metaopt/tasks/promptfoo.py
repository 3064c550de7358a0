"""promptfoo's tests as rows: a column for each variable, and the assertions as `expected`."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from metaopt.errors import InputError
from metaopt.records import as_text
from metaopt.tasks.files import is_document, iter_rows, read_document
from metaopt.tasks.rows import Row, is_blank, label_text, object_rows

ASSERTIONS = "__expected"  # the column that holds them
_HEADER = (ASSERTIONS, f"{ASSERTIONS}1")
MOST_COMBINATIONS = 10_000  # of one test's variables
# Every type that promptfoo has. A cell that starts with none of them is text to be equalled.
_TYPED = re.compile(
    r"(?s)(?P<type>(?:not-)?(?:equals|regex|starts-with|levenshtein|word-count"
    r"|i?contains(?:-[a-z]+)?|is-[a-z-]+|(?:llm|agent|search)-rubric|model-graded-[a-z]+|g-eval"
    r"|factuality|answer-relevance|conversation-relevance|context-[a-z]+|classifier|moderation"
    r"|similar(?::(?:cosine|dot|euclidean))?|bleu|gleu|meteor|rouge-n|perplexity(?:-score)?"
    r"|finish-reason|guardrails|tool-call-f1|skill-used|trajectory:[a-z-]+|trace-[a-z-]+"
    r"|(?:javascript|python|ruby|webhook|cost|latency|pi|grade|fn|eval|file)(?=[:(])))"
    r"(?:\((?P<threshold>\d+(?:\.\d+)?)\))?(?::(?P<value>.*))?"
)
_TEMPLATE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
# These change the prompt or the answer, or the way in which scores are combined.
_UNSUPPORTED = (
    *("prefix", "suffix", "transform", "postprocess", "transformVars", "providerOutput"),
    "assertScoringFunction",
)


def holds_tests(path: Path) -> bool:
    """Whether the file is promptfoo's config, or its first row is one of promptfoo's tests."""
    if path.name.startswith("promptfooconfig"):
        return "tests" in _config(path)
    first = next(iter_rows(path), Row("", {})).values
    has_variables = isinstance(first.get("vars"), dict) and "assert" in first
    return has_variables or any(name.lower().startswith(ASSERTIONS) for name in first)


def _config(path: Path) -> Mapping[str, Any]:
    document = read_document(path) if is_document(path) else None
    return document if isinstance(document, dict) else {}


def promptfoo_rows(path: Path) -> Iterator[Row]:
    """The tests of a CSV file, a list of tests or a config, with those that it has by default."""
    if "tests" not in (document := _config(path)):
        for row in iter_rows(path, columns=_HEADER):
            yield from _rows(row, {})
        return
    tests, default = document["tests"], document.get("defaultTest") or {}
    if not isinstance(default, dict) or "scenarios" in document:
        raise _unsupported(
            str(path), "scenarios" if "scenarios" in document else "a defaultTest file"
        )
    for number, test in enumerate(_listed(tests), 1):
        rows: Iterator[Row]
        if isinstance(test, str):
            rows = (
                row for file in files_named(test, path) for row in iter_rows(file, columns=_HEADER)
            )
        else:
            rows = object_rows([(f"{path}, test {number}", test)], ())
        for row in rows:
            yield from _rows(row, default)


def files_named(reference: str, config: Path) -> list[Path]:
    """The files of a reference such as `file://tests/*.yaml`, which is relative to the config."""
    name = reference.removeprefix("file://")
    files = [config.parent / name]
    if "*" in name and not Path(name).is_absolute():
        files = sorted(config.parent.glob(name))
    if not (files and all(file.is_file() for file in files)):
        raise InputError(f"{config}: the tests {reference!r:.100} are not a file on this machine.")
    return files


def files_of(path: Path) -> list[Path]:
    """The other files from which a config takes its tests."""
    tests = _config(path).get("tests")
    return [f for test in _listed(tests) if isinstance(test, str) for f in files_named(test, path)]


def _rows(row: Row, default: Mapping[str, Any]) -> Iterator[Row]:
    where, test = row.where, _as_test(row.values)
    for part in (default, test):
        if not all(isinstance(part.get(key) or {}, dict) for key in ("vars", "options")):
            raise _unsupported(where, "`vars` or `options` in a file of their own")
        given = {**part, **(part.get("options") or {})}
        if name := next((key for key in _UNSUPPORTED if not is_blank(given.get(key))), None):
            raise _unsupported(where, f"`{name}`")
    variables = {**(default.get("vars") or {}), **(test.get("vars") or {})}
    for name, value in variables.items():
        if as_text(value).startswith(("file://", '["file://')):
            raise _unsupported(where, f"the file in the variable `{name}`")
    options = {**(default.get("options") or {}), **(test.get("options") or {})}
    inherited = None if options.get("disableDefaultAsserts") else default.get("assert")
    assertions = [*_listed(inherited), *_listed(test.get("assert"))]
    if not is_blank(threshold := test.get("threshold", default.get("threshold"))):
        assertions = [{"type": "assert-set", "threshold": threshold, "assert": assertions}]
    for chosen in _combinations(variables, not options.get("disableVarExpansion"), where):
        yield Row(where, chosen | {ASSERTIONS: _filled(assertions, chosen)})


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_test(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """A row of a table in the shape of a test. Its own columns start with two underscores."""
    if "vars" in values or "assert" in values:
        return values
    own = {name[2:]: value for name, value in values.items() if name.startswith("__")}
    cells = {name: cell for name, cell in own.items() if name.lower().startswith("expected")}
    assertions = []
    for name, cell in cells.items():
        if not is_blank(cell):
            limit = own.get(f"config:__{name}:threshold")
            assertions.append(from_cell(label_text(cell)) | ({"threshold": limit} if limit else {}))
    variables = {name: value for name, value in values.items() if not name.startswith("__")}
    return own | {"vars": variables, "assert": assertions}


def from_cell(cell: str) -> dict[str, Any]:
    """The assertion that a cell such as `icontains:Lima` stands for."""
    if not (typed := _TYPED.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    return {name: part.strip() for name, part in typed.groupdict().items() if part}


def comma_separated(text: str) -> list[str]:
    lines = csv.reader(text.splitlines(), skipinitialspace=True)
    return [cell.strip() for line in lines for cell in line if cell.strip()]


def _combinations(variables: dict[str, Any], expands: bool, where: str) -> Iterator[dict[str, Any]]:
    """A variable that lists texts makes a test of each."""
    options = [
        value if expands and _lists_texts(value) else [value] for value in variables.values()
    ]
    if prod(map(len, options)) > MOST_COMBINATIONS:
        raise InputError(f"{where}: its variables make over {MOST_COMBINATIONS:,} combinations.")
    return (dict(zip(variables, values, strict=True)) for values in product(*options))


def _lists_texts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], str)


def _filled(value: Any, variables: Mapping[str, Any]) -> Any:
    """The value with each `{{name}}` replaced. Any other template is left, to be refused."""
    if isinstance(value, dict):
        return {key: _filled(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables) for item in value]
    if isinstance(value, str):
        return _TEMPLATE.sub(lambda found: as_text(variables.get(found[1], found[0])), value)
    return value


def _unsupported(where: str, what: str) -> InputError:
    return InputError(f"{where}: metaopt does not support {what} in promptfoo's tests. Remove it.")
