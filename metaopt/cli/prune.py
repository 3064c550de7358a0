from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import open_run
from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.formatting import SHORT
from metaopt.report.wording import compared, describe_trim


@click.command()
@click.argument("name", metavar="[ID]", default="best")
@model_options
@config_option
@run_option
@json_option
def prune(name: str, file: Path, run_name: str | None, as_json: bool, **model: str | None) -> None:
    """Remove the edits of the best candidate, or ID, whose absence costs nothing on val.

    The result is named `pruned`, and is compared with the baseline on test.
    """
    pruned = open_run(file, run_name, model=model_table(model)).prune(name)
    if as_json:
        return show_json(pruned)
    show(describe_trim(pruned))
    if pruned["removed"]:
        show(compared(pruned["test"]))
        show(f"`metaopt export pruned` writes out what is left, as {pruned['id'][:SHORT]}.")
    return None
