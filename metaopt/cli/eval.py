from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import open_run
from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.records import SPLITS, Split
from metaopt.report.terminal import describe_score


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
    run = open_run(file, run_name, model=model_table(model))
    scored = run.eval(name, split=split, tasks=tasks, drop=drop)
    show_json(scored) if as_json else show(describe_score(scored))
