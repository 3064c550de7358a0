"""`metaopt coeval`: write tasks from a description, rank students, and examine a panel."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import metaopt.coeval
from metaopt.cli.common import config_option, json_option, show, show_json
from metaopt.coeval import views


@click.group()
def coeval() -> None:
    """Write tasks and judge answers, with no labels."""


@coeval.command()
@config_option
@click.option("--items", "-n", default=200, show_default=True, help="In all splits together.")
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), help="A JSONL file. Default: as in [tasks]."
)
@click.option("--force", is_flag=True, help="Replace the task file if it exists.")
@click.option("--plan", is_flag=True, help="Only print the attributes and the rubric, as TOML.")
@click.option("--fresh-test", is_flag=True, help="Keep train and val, and replace the test split.")
@click.option(
    "--corpus",
    "corpora",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Report overlap with this table, text file or folder. May be repeated.",
)
@click.option("--seed", default=0, help="Another seed writes other items.")
@json_option
def generate(file: Path, plan: bool, as_json: bool, **options: Any) -> None:
    """Have teachers write tasks from fitness.description."""
    if plan:
        from metaopt.coeval.teachers import plan_tasks

        spec = plan_tasks(file)
        show_json(spec.as_json()) if as_json else show(spec.as_toml())
        return
    summary = metaopt.coeval.generate(file, **options)
    show_json(summary) if as_json else show(views.generation_text(summary))


@coeval.command()
@click.argument("students", nargs=-1, required=True)
@config_option
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="Default: test if a folder takes part, and otherwise all.",
)
@json_option
def rank(students: Sequence[str], file: Path, split: str | None, as_json: bool) -> None:
    """Rank STUDENTS: [models] tables, or folders that hold a version of the agent."""
    standings = metaopt.coeval.rank(file, students, split)
    show_json(standings) if as_json else show(views.standings_text(standings))


@coeval.command()
@click.argument("scores", type=click.Path(path_type=Path))
@json_option
def stats(scores: Path, as_json: bool) -> None:
    """Measure a panel's agreement and biases.

    SCORES is a table with the columns item, student, judge, criterion, score and length, and
    optionally truth.
    """
    found = metaopt.coeval.stats(scores)
    show_json(found) if as_json else show(views.diagnosis_text(found))
