from __future__ import annotations

from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, show, show_json
from metaopt.review.summary import compare_runs
from metaopt.review.terminal import runs_lines
from metaopt.store import find_run, list_runs


@click.command()
@click.argument("names", metavar="[RUN]...", nargs=-1)
@config_option
@json_option
def runs(names: tuple[str, ...], file: Path, as_json: bool) -> None:
    """Compare every run, or the named ones. Rates read: baseline → best."""
    root = file.absolute().parent
    folders = [find_run(root, name) for name in names] or list_runs(root) or [find_run(root)]
    reports = compare_runs(folders)
    show_json(reports) if as_json else show("\n".join(runs_lines(reports)))
