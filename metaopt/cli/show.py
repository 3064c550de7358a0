from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import open_run
from metaopt.cli.common import config_option, json_option, run_option, show_json
from metaopt.report.terminal import detail_lines, page


@click.command()
@click.argument("name", metavar="[ID]", default="best")
@config_option
@run_option
@json_option
def show(name: str, file: Path, run_name: str | None, as_json: bool) -> None:
    """One candidate or attempt: its evidence, its diagnosis and its diff.

    ID is best (the default), baseline, pruned, an attempt's number, or the start of an id.
    """
    detail = open_run(file, run_name).show(name)
    show_json(detail) if as_json else page(detail_lines(detail))
