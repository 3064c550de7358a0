from __future__ import annotations

from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, run_option, show_json
from metaopt.review.record import read_project
from metaopt.review.summary import recent_attempts, standing
from metaopt.review.terminal import status_lines


@click.command()
@config_option
@run_option
@json_option
def status(file: Path, run_name: str | None, as_json: bool) -> None:
    """Where a run stands, live or finished."""
    with read_project(file, run_name) as record:
        report, recent = standing(record), recent_attempts(record)
    if as_json:
        show_json(report | {"recent": recent})
    else:
        click.echo("\n".join(status_lines(report, recent)))
