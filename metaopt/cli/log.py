from __future__ import annotations

from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, run_option, show_json
from metaopt.report.model.lineage import nodes_of
from metaopt.report.model.record import read_project
from metaopt.report.terminal import log_lines, page


@click.command()
@click.option("--all", "-a", "every", is_flag=True, help="Include attempts that were not accepted.")
@config_option
@run_option
@json_option
def log(every: bool, file: Path, run_name: str | None, as_json: bool) -> None:
    """The lineage of candidates, as a tree. Val scores are optimistic."""
    with read_project(file, run_name) as record:
        nodes = nodes_of(record, every)
    if as_json:
        show_json([node._asdict() for node in nodes])
    else:
        page(log_lines(record, nodes))
