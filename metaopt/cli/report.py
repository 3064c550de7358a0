from __future__ import annotations

from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.review.record import read_project
from metaopt.review.summary import describe, full_report


@click.command()
@config_option
@run_option
@json_option
def report(file: Path, run_name: str | None, as_json: bool) -> None:
    """Summarize a run: the verdict, the edits and the spend."""
    with read_project(file, run_name) as record:
        summary = full_report(record)
    show_json(summary) if as_json else show(describe(summary))
