from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import open_run
from metaopt.cli.common import config_option, json_option, run_option, show_json
from metaopt.report.terminal import diff_lines, page, stat_lines


@click.command()
@click.argument("names", metavar="[[FROM] ID]", nargs=-1)
@click.option("--parent", is_flag=True, help="Against its parent.")
@click.option("--stat", is_flag=True, help="Only count the lines of each file.")
@config_option
@run_option
@json_option
def diff(
    names: tuple[str, ...],
    parent: bool,
    stat: bool,
    file: Path,
    run_name: str | None,
    as_json: bool,
) -> None:
    """What the best candidate, or ID, changed since the baseline, or since FROM."""
    if len(names) + parent > 2:
        raise click.UsageError("Give ID, FROM and ID, or ID and --parent.")
    since = "parent" if parent else names[0] if len(names) == 2 else "baseline"
    found = open_run(file, run_name).diff(names[-1] if names else "best", since=since)
    if as_json:
        show_json(found)
    else:
        page(stat_lines(found["files"]) if stat else diff_lines(found["diff"]))
