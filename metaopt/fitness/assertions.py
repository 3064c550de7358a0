"""The `promptfoo` kind: each task brings assertions of its own, which mean what promptfoo's do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from metaopt.config import Config, TasksConfig
from metaopt.fitness.matching import PASS, REGEX_SECONDS, Matching, fail, valid_pattern
from metaopt.fitness.quoting import quote
from metaopt.fitness.structures import JsonComparison, parse_json
from metaopt.fitness.system import FitnessSetup
from metaopt.records import Grade, Splits, Task, as_text
from metaopt.tasks.columns import tasks_in
from metaopt.tasks.promptfoo import (
    ASSERTIONS,
    comma_separated,
    files_of,
    from_cell,
    promptfoo_rows,
)
from metaopt.tasks.rows import is_blank, object_rows
from metaopt.text import json_object_in

Test = Callable[[str], bool]
Spec = Mapping[str, Any]

EDITS_ALLOWED = 5  # promptfoo's default for `levenshtein`
FAULTS_SHOWN = 3


class Assertion(NamedTuple):
    said: str  # for feedback
    grade: Callable[[str], tuple[bool, float]]
    weight: float


class Promptfoo(Matching):
    """The answer passes when it meets the task's assertions, which are in promptfoo's format."""

    def read_tasks(self, path: Path, config: TasksConfig) -> list[Task]:
        rows = list(promptfoo_rows(path))
        names = list(dict.fromkeys(n for row in rows for n in row.values if n != ASSERTIONS))
        columns = {"input": names[0] if len(names) == 1 else names, **config.columns}
        config = config.model_copy(update={"columns": columns | {"expected": ASSERTIONS}})
        return tasks_in(partial(object_rows, rows), config, path)

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        return FitnessSetup(hidden=[f.absolute() for p in config.tasks.paths for f in files_of(p)])

    def target(self, expected: Any, task: Task) -> list[Assertion]:
        return _assertions(expected if isinstance(expected, list) else [expected])

    def compare(self, answer: str, target: list[Assertion]) -> Grade:
        if not answer:  # It would meet every assertion of what an answer must not hold.
            return fail("The answer is empty.")
        faults, score = _faults(target, answer)
        if not faults:
            return PASS
        more = " and more" if len(faults) > FAULTS_SHOWN else ""
        return fail(f"It fails {'; '.join(faults[:FAULTS_SHOWN])}{more}: {quote(answer)}", score)

    def worked_example(self, task: Task) -> None:
        """An assertion is not an answer."""


def _faults(assertions: Sequence[Assertion], answer: str) -> tuple[list[str], float]:
    grades = [(assertion, *assertion.grade(answer)) for assertion in assertions]
    score = sum(a.weight * part for a, _, part in grades) / sum(a.weight for a in assertions)
    return [assertion.said for assertion, passed, _ in grades if not passed], score


def _assertions(specs: Any) -> list[Assertion]:
    """Those that count. In promptfoo, one with no weight always passes."""
    if not isinstance(specs, list):
        raise ValueError(f"should list assertions, not {specs!r:.60}.")
    given = [spec if isinstance(spec, dict) else from_cell(as_text(spec)) for spec in specs]
    if not (weighed := [_assertion(spec) for spec in given if _number(spec, "weight", 1) > 0]):
        raise ValueError("has no assertion, so every answer would pass.")
    return weighed


def _assertion(spec: Spec) -> Assertion:
    name, weight = str(spec.get("type", next(iter(spec), ""))), _number(spec, "weight", 1)
    if name == "assert-set":
        return _assertion_set(spec, weight)
    kind, value = name.removeprefix("not-"), as_text(spec.get("value", ""))
    if kind not in TESTS:
        raise ValueError(
            f"has an assertion of the type {name!r:.60}, which metaopt does not support. Remove it,"
            f" or grade with a judge or a grader of your own. The types are: {', '.join(TESTS)}."
        )
    if "transform" in spec or regex.search(r"^file://|\{\{.*\}\}|\{%", value):
        what = (
            "a `transform`" if "transform" in spec else f"the file or template {quote(value, 60)}"
        )
        raise ValueError(f"has {what} in a `{name}` assertion, which metaopt does not support.")
    if kind.endswith("json") != is_blank(spec.get("value")):
        need = "a schema, which metaopt does not support" if kind.endswith("json") else "no value"
        raise ValueError(f"has a `{name}` assertion with {need}.")
    test = TESTS[kind](spec)

    def grade(answer: str) -> tuple[bool, float]:
        passed = test(answer) == (kind == name)
        return passed, float(passed)

    return Assertion(f"{name} {quote(value, 80)}" if value else name, grade, weight)


def _assertion_set(spec: Spec, weight: float) -> Assertion:
    inner, threshold = _assertions(spec.get("assert")), _number(spec, "threshold", 1)

    def grade(answer: str) -> tuple[bool, float]:
        faults, score = _faults(inner, answer)
        return not faults or score >= threshold, score

    listed = ", ".join(assertion.said for assertion in inner[:FAULTS_SHOWN])
    return Assertion(f"{threshold:.0%} of ({listed})", grade, weight)


def _number(spec: Spec, key: str, default: float) -> float:
    try:
        return default if is_blank(spec.get(key)) else float(spec[key])
    except (TypeError, ValueError):
        raise ValueError(f"has {spec[key]!r:.60} as a `{key}`, which should be a number.") from None


def _equals(spec: Spec) -> Test:
    value = spec["value"]
    if not isinstance(value, dict | list):
        return as_text(value).strip().__eq__
    return lambda answer: _is_json(answer) and not JsonComparison(value, parse_json(answer)).faults


def _contains(spec: Spec, *, how_many: Any = None, fold: Callable[[str], str] = str) -> Test:
    value = spec["value"]
    if how_many and not isinstance(value, list):
        value = comma_separated(as_text(value))
    parts = [fold(as_text(part)) for part in (value if how_many else [value])]
    if not parts or not all(parts):
        raise ValueError("has an empty text, which every answer holds. Remove it.")
    return lambda answer: bool((how_many or all)(part in fold(answer) for part in parts))


def _regex(spec: Spec) -> Test:
    pattern = valid_pattern(as_text(spec["value"]))
    return lambda answer: bool(regex.search(pattern, answer, regex.ASCII, timeout=REGEX_SECONDS))


def _levenshtein(spec: Spec) -> Test:
    value, most = as_text(spec["value"]), int(_number(spec, "threshold", EDITS_ALLOWED))
    return lambda answer: Levenshtein.distance(answer, value, score_cutoff=most) <= most


def _word_count(spec: Spec) -> Test:
    value = spec["value"]
    limits = value if isinstance(value, dict) else {"min": value, "max": value}
    least, most = _number(limits, "min", 0), _number(limits, "max", inf)
    return lambda answer: least <= len(answer.split()) <= most


def _is_json(answer: str) -> bool:
    with suppress(ValueError):
        parse_json(answer)
        return True
    return False


TESTS: dict[str, Callable[[Spec], Test]] = {
    "equals": _equals,
    "contains": _contains,
    "contains-any": partial(_contains, how_many=any),
    "contains-all": partial(_contains, how_many=all),
    "icontains": partial(_contains, fold=str.lower),
    "icontains-any": partial(_contains, how_many=any, fold=str.lower),
    "icontains-all": partial(_contains, how_many=all, fold=str.lower),
    "starts-with": lambda spec: lambda answer: answer.startswith(as_text(spec["value"])),
    "regex": _regex,
    "is-json": lambda _: _is_json,
    "contains-json": lambda _: lambda answer: json_object_in(answer) is not None,
    "levenshtein": _levenshtein,
    "word-count": _word_count,
}
