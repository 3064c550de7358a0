from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import open_run
from metaopt.cli.common import config_option, json_option, run_option, show_json
from metaopt.report.terminal import status_lines


@click.command()
@config_option
@run_option
@json_option
def status(file: Path, run_name: str | None, as_json: bool) -> None:
    """Where a run stands, live or finished."""
    found = open_run(file, run_name).status()
    show_json(found) if as_json else click.echo("\n".join(status_lines(found)))
