from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from metaopt.api import projects
from metaopt.cli.common import config_option, json_option, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.fitness.quoting import quote
from metaopt.formatting import count, duration, few, figure, money, one_line
from metaopt.records import as_text

FAILURES_SHOWN = 4
ANSWER_SHOWN = 160  # characters, from both ends


@click.command()
@config_option
@click.option(
    "--rollouts", type=click.IntRange(1), default=4, show_default=True, help="Train tasks to try."
)
@model_options
@json_option
def check(file: Path, rollouts: int, as_json: bool, **model: str | None) -> None:
    """Validate everything, try a few rollouts, and forecast cost and time."""
    found = projects.check(file, rollouts=rollouts, model=model_table(model))
    show_json(found) if as_json else show("\n".join(_lines(found)))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    editable, tasks, warnings = found["editable"], found["tasks"], found["warnings"]
    yield f"Files     {len(editable)} of {found['files']} editable: {few(editable, 6)}"
    yield f"Tasks     {', '.join(f'{size} {split}' for split, size in tasks.items())}"
    backend = f" ({found['backend']})" if found["backend"] not in (None, "off") else ""
    yield f"Sandbox   {found['sandbox']}{backend}"
    if tests := found["task_folders"]:
        yield (
            f"Tests     {tests['solutions_passed']} of {tests['solutions']} solutions pass, and"
            f" {tests['untouched_failed']} of {tests['tasks']} untouched workspaces fail"
        )
    tried, failed = len(found["rollouts"]), [r for r in found["rollouts"] if not r["passed"]]
    yield f"Tried     {count(tried, 'train task')}: {tried - len(failed)} passed"
    for rollout, pair in zip(failed[:FAILURES_SHOWN], found["answers"], strict=False):
        yield f"          {rollout['task']}: {one_line(rollout['feedback'], 200)}"
        if len(failed) == tried:
            yield from _side_by_side(pair)
    if found["editor_command"]:
        yield f"Editor    {one_line(found['editor_command'], 200)}"
    yield from _forecast(found["forecast"])
    yield f"Objective {found['objective']}"
    yield "Evidence  " + "\n          ".join(found["evidence"])
    yield from (f"Warning   {warning}" for warning in warnings)
    step = "Read the warnings, then" if warnings else "Ready:"
    yield f"{step} start with `metaopt run`. This check cost {money(found['dollars'])}."


def _side_by_side(pair: dict[str, Any]) -> Iterator[str]:
    for name in ("input", "expected", "answer"):
        if pair[name] is not None:
            yield f"            {name:<10}{quote(as_text(pair[name]), ANSWER_SHOWN)}"


def _forecast(forecast: dict[str, Any]) -> Iterator[str]:
    dollars, seconds = forecast["dollars_per_rollout"], forecast["seconds_per_rollout"]
    yield f"Rollout   {money(dollars)} and {seconds:.2f} s each, as measured"
    if forecast["dollars_per_edit"]:
        yield f"Edit      {money(forecast['dollars_per_edit'])} each to write, as a guess"
    ends = forecast, forecast["with_fewest_rollouts"]

    def span(name: str, form: Callable[[float], str] = figure) -> str:
        return " to ".join(dict.fromkeys(map(form, sorted(end[name] for end in ends))))

    if forecast["first_limit"]:
        limits = " or ".join(dict.fromkeys(f"budget.{end['first_limit']}" for end in ends))
        yield (
            f"Forecast  about {span('edits')} edits, {span('rollouts')} rollouts,"
            f" {span('dollars', money)} and {span('hours', lambda hours: duration(hours * 3600))};"
            f" {limits} ends the run"
        )
