"""`metaopt data`: make training data from documents."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from metaopt import autodata
from metaopt.cli.common import config_option, json_option, run_option, show, show_json

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group()
def data() -> None:
    """Make training data from documents."""


@data.command()
@click.argument("corpus", type=click.Path(path_type=Path))
@config_option
@click.option(
    "-o",
    "--output",
    type=_FILE,
    default="data.jsonl",
    show_default=True,
    help="The examples, as JSONL.",
)
@click.option("--candidate", metavar="ID", help="Such as best. Default: agent.repo as it is.")
@run_option
@click.option("--cot", is_flag=True, help="Also run CoT Self-Instruct, to compare.")
@click.option("--column", help="A table's column of documents. Default: text.")
@click.option("--limit", type=click.IntRange(min=1), help="Work on this many documents at most.")
@click.option("--dollars", type=float, help="In place of budget.dollars.")
@click.option(
    "--batch",
    type=click.IntRange(min=0),
    help="Documents between revisions of the lessons; 0 for none. Default: 32, or workers.",
)
@click.option("--lessons", type=_FILE, help="Start from the lessons of an earlier corpus.")
@click.option("--force", is_flag=True, help="Replace output files that this job did not write.")
@json_option
def generate(file: Path, run_name: str | None, as_json: bool, **options: Any) -> None:
    """Turn each document of CORPUS into a training example, and keep those that pass.

    CORPUS is a file or a folder of text, Markdown, HTML, LaTeX, PDF or JSONL. The same command
    continues an unfinished job, and works only on documents that are new.
    """
    from metaopt.autodata import views

    report = autodata.generate(file, run=run_name, **options)
    show_json(report) if as_json else show(views.generation_text(report))
