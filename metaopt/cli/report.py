from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import open_run
from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.report.terminal import describe


@click.command()
@config_option
@run_option
@json_option
def report(file: Path, run_name: str | None, as_json: bool) -> None:
    """Summarize a run: the verdict, the edits and the spend."""
    summary = open_run(file, run_name).report()
    show_json(summary) if as_json else show(describe(summary))
