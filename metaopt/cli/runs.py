from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import compare_runs
from metaopt.cli.common import config_option, json_option, show, show_json
from metaopt.report.terminal import runs_lines


@click.command()
@click.argument("names", metavar="[RUN]...", nargs=-1)
@config_option
@json_option
def runs(names: tuple[str, ...], file: Path, as_json: bool) -> None:
    """Compare every run, or the named ones. Rates read: baseline → best."""
    reports = compare_runs(file, names)
    show_json(reports) if as_json else show("\n".join(runs_lines(reports)))
