from __future__ import annotations

from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.project.definition import load_project
from metaopt.project.trim import prune_edits
from metaopt.review.wording import SHORT, compared, describe_trim
from metaopt.store import find_run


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
    folder = find_run(file.absolute().parent, run_name)
    pruned = prune_edits(load_project(file, model_table(model)), folder, name)
    if as_json:
        return show_json(pruned)
    show(describe_trim(pruned))
    if pruned["removed"]:
        show(compared(pruned["test"]))
        show(f"`metaopt export pruned` writes out what is left, as {pruned['id'][:SHORT]}.")
    return None
