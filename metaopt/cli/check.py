from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from metaopt.cli.common import config_option, json_option, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.project.check import check_project
from metaopt.project.definition import load_project
from metaopt.project.interrupts import run_to_end
from metaopt.text import duration


@click.command()
@config_option
@click.option(
    "--rollouts", type=click.IntRange(1), default=4, show_default=True, help="Train tasks to try."
)
@model_options
@json_option
def check(file: Path, rollouts: int, as_json: bool, **model: str | None) -> None:
    """Validate everything, try a few rollouts, and forecast cost and time."""
    found = run_to_end(check_project(load_project(file, model_table(model)), rollouts))
    show_json(found) if as_json else show("\n".join(_lines(found)))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    editable, forecast, tasks = found["editable"], found["forecast"], found["tasks"]
    names = ", ".join(editable[:6]) + ", ..." * (len(editable) > 6)
    yield f"Files     {len(editable)} of {found['files']} editable: {names}"
    yield f"Tasks     {', '.join(f'{count} {split}' for split, count in tasks.items())}"
    yield f"Sandbox   {found['sandbox']}"
    for rollout in found["rollouts"]:
        verdict = (
            "pass" if rollout["passed"] else f"fail: {' '.join(rollout['feedback'].split())[:200]}"
        )
        yield f"Tried     {rollout['task']}: {verdict}"
    dollars, seconds = forecast["dollars_per_rollout"], forecast["seconds_per_rollout"]
    yield f"Rollout   ${dollars:.2g} and {seconds:.2g} s each"
    if forecast["first_limit"]:
        yield (
            f"Forecast  about {forecast['edits']:.0f} fully judged edits,"
            f" {forecast['rollouts']:.0f} rollouts,"
            f" ${forecast['dollars']:.2f} and {duration(forecast['hours'] * 3600)};"
            f" budget.{forecast['first_limit']} ends the run"
        )
    if gain := forecast["smallest_detectable_gain"]:
        yield f"Evidence  {tasks['test']} test tasks can show {100 * gain:.0f} points or more"
    else:
        yield f"Evidence  {tasks['test']} test tasks are too few to show a gain."
    if forecast["edits"] == 0:
        yield "Warning   The budget barely covers the baseline and the final test. Raise it."
    yield from (f"Warning   {warning}" for warning in found["warnings"])
    yield f"Ready. This check cost ${found['dollars']:.2g}; start with `metaopt run`."
