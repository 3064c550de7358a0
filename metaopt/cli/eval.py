from __future__ import annotations

from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.project.definition import load_project
from metaopt.project.scoring import score_file, score_split
from metaopt.project.trim import drop_edits
from metaopt.records import SPLITS, Split
from metaopt.review.wording import describe_score, describe_trim
from metaopt.store import find_run


@click.command()
@click.argument("name", metavar="[ID]", default="best")
@click.option(
    "--split", type=click.Choice(SPLITS), help="Each use of test is counted.  [default: val]"
)
@click.option("--tasks", type=click.Path(path_type=Path), metavar="FILE", help="Another task file.")
@click.option("--drop", multiple=True, metavar="EDIT", help="Leave this edit out first.")
@model_options
@config_option
@run_option
@json_option
def eval(
    name: str,
    split: Split | None,
    tasks: Path | None,
    drop: tuple[str, ...],
    file: Path,
    run_name: str | None,
    as_json: bool,
    **model: str | None,
) -> None:
    """Score the best candidate, or ID, against the baseline."""
    if split and tasks:
        raise click.UsageError("Give --split or --tasks, not both.")
    folder = find_run(file.absolute().parent, run_name)
    project = load_project(file, model_table(model))
    if drop:
        trimmed = drop_edits(project, folder, name, drop, test=False)
        name = trimmed["id"]
        if not as_json:
            show(describe_trim(trimmed))
    if tasks:
        scored = score_file(project, folder, name, tasks)
    else:
        scored = score_split(project, folder, name, split or "val")
    show_json(scored) if as_json else show(describe_score(scored))
