"""`metaopt cdr`: make and score predictions, and build or fetch tasks."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import click

import metaopt.cdr
from metaopt.cdr import builder, views
from metaopt.cdr.builder.documents import MAX_CHARACTERS
from metaopt.cdr.builder.paraphrase import ROLES, distinct_requests, reword
from metaopt.cdr.builder.plan import DOMAINS
from metaopt.cdr.builder.requests import step_sentence
from metaopt.cdr.builder.semantic import Kind
from metaopt.cdr.hub import OFFICIAL_DATASET, download_dataset
from metaopt.cdr.modes import Mode
from metaopt.cdr.operators import OPERATORS, load_plugins
from metaopt.cdr.rows import CORE_TRACKS, digest
from metaopt.cdr.scoring import Scores
from metaopt.cdr.task_files import read_task_rows
from metaopt.cli.common import config_option, json_option, show, show_json
from metaopt.config import Config, load_config
from metaopt.tasks.writing import jsonl, write_rows

_INPUT = click.Path(exists=True, path_type=Path)
_COUNT = click.IntRange(min=1)
_output = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The JSONL file to write, with a summary on stdout. Default: the rows go to stdout.",
)
_force = click.option("--force", is_flag=True, help="Replace the output file if it exists.")


@click.group()
def cdr() -> None:
    """Run, score and build CDR-Bench tasks."""


@cdr.command()
@click.argument("tasks", type=_INPUT)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The JSONL file to write.",
)
@_force
@click.option("--model", metavar="NAME", help="A [models] table, or a model's name.")
@click.option("--base-url", metavar="URL", help="With --model: its address, if not its vendor's.")
@click.option(
    "--api-key-env", metavar="NAME", help="With --model: the variable that holds its key."
)
@click.option(
    "--mode", type=click.Choice(get_args(Mode)), help="How to ask a bare model. Default: direct."
)
@click.option("--agent", type=_INPUT, help="A folder that holds a version of the config's agent.")
@click.option("--track", "tracks", multiple=True, help="Only these tracks. May be repeated.")
@click.option("-k", "--k", default=3, type=click.IntRange(min=0), help="Wordings a row; 0 is all.")
@click.option("--seed", default=0, help="Chooses among more than K wordings, and for --limit.")
@click.option("--limit", type=_COUNT, help="About this many rows, drawn at random.")
@click.option("--dollars", type=float, help="The most to spend. Default: as in [budget].")
@config_option
@json_option
def predict(file: Path, as_json: bool, **options: Any) -> None:
    """Run an agent or a model over TASKS, write its predictions, and score them.

    It runs the config's agent, unless --model or --mode asks for a bare model. With --agent,
    --model is that agent's model.
    """
    report = metaopt.cdr.predict(config=file, **options)
    show_json(report) if as_json else show(views.predictions_text(report))


@cdr.command()
@click.argument("predictions", type=_INPUT, nargs=-1, required=True)
@click.option(
    "-k", "--k", default=3, type=click.IntRange(min=0), help="Variants in RS@K; 0 is all."
)
@click.option("--seed", default=0, help="Chooses among more than K variants.")
@click.option("--details", is_flag=True, help="Print JSON with every row, variant and order group.")
@click.option("--compare", is_flag=True, help="Score each file alone, and show them side by side.")
@json_option
def score(
    predictions: Sequence[Path], k: int, seed: int, details: bool, compare: bool, as_json: bool
) -> None:
    """Score predictions in the official format. Several files are scored as one."""
    if compare and details:
        raise click.UsageError("Give --compare or --details, not both.")
    if compare:
        summaries = metaopt.cdr.compare(*predictions, k=k, seed=seed)
        show_json(summaries) if as_json else show(views.comparison_text(summaries))
        return
    scores = Scores.of_files(*predictions, k=k, seed=seed, diagnostics=details)
    if details or as_json:
        show_json(scores.detailed() if details else scores.summary)
    else:
        show(views.scores_text(scores.summary))


@cdr.command()
@click.argument("documents", type=_INPUT)
@_output
@_force
@click.option("--column", default="text", show_default=True, help="A table's column of text.")
@click.option("--track", "tracks", multiple=True, type=click.Choice(CORE_TRACKS))
@click.option("--domain", "domains", multiple=True, type=click.Choice(list(DOMAINS)))
@click.option("--operator", "operators", multiple=True, help="Use only these, in this order.")
@click.option("--plugin", "plugins", multiple=True, type=_INPUT, help="Registers your operators.")
@click.option("--min-length", type=click.IntRange(min=2), help="Mappers in a recipe. Default: 2.")
@click.option("--max-length", type=click.IntRange(min=2), help="Default: no limit.")
@click.option("--min-support", type=_COUNT, help="Documents that a recipe needs. Default: 5.")
@click.option("--families", type=_COUNT, help="Families of recipes in a domain. Default: 6.")
@click.option(
    "--max-chars",
    type=_COUNT,
    default=MAX_CHARACTERS,
    show_default=True,
    help="Cut longer documents.",
)
@click.option("--tasks", type=_COUNT, help="Rows in all. Default: up to 30 texts a family.")
@click.option("--styles", type=click.IntRange(1, 11), help="Requests a row. Default: 3.")
@click.option("--style", "style_ids", multiple=True, help="Word every row in this style.")
@click.option("--seed", type=click.IntRange(min=0), help="Default: 0.")
@click.option("--semantic", type=click.Choice(get_args(Kind)), help="Build from labelled rows.")
@click.option("--label", "labels", multiple=True, help="A label column, for rubric and safety.")
@click.option("--paraphrase", is_flag=True, help="Have the config's models reword the requests.")
@config_option
@json_option
def build(
    documents: Path,
    output: Path | None,
    force: bool,
    column: str,
    plugins: Sequence[Path],
    max_chars: int,
    semantic: Kind | None,
    labels: Sequence[str],
    paraphrase: bool,
    file: Path,
    as_json: bool,
    **choices: Any,
) -> None:
    """Build tasks from DOCUMENTS: a folder of text files, or a table such as JSONL.

    --track, --domain, --operator, --plugin, --style and --label may be repeated. With --semantic,
    only --column, --label, --tasks, --styles, --style, --seed and --paraphrase shape the tasks.
    """
    _check_free(output, force)
    config = load_config(file) if paraphrase else None
    load_plugins(plugins)
    plan = builder.Plan(**{name: value for name, value in choices.items() if value})
    if semantic:
        rows = builder.build_semantic_tasks(documents, semantic, plan, column, labels)
    else:
        rows = builder.build_tasks(builder.read_documents(documents, column, max_chars), plan)
    if config:
        rows = _reworded(rows, config, file.absolute().parent)
    _deliver(rows, output, as_json)


@cdr.command()
@click.argument("dataset", default=OFFICIAL_DATASET)
@_output
@_force
@click.option("--revision", help="A branch, tag or commit of the dataset.")
@json_option
def fetch(
    dataset: str, output: Path | None, force: bool, revision: str | None, as_json: bool
) -> None:
    """Download the released tasks from Hugging Face, as one JSONL file."""
    _check_free(output, force)
    rows = read_task_rows(download_dataset(dataset, revision))
    _deliver([row.values for row, _ in rows], output, as_json)


@cdr.command()
@json_option
def operators(as_json: bool) -> None:
    """List the built-in operators, as requests word them."""
    steps = {name: step_sentence((name, None)) for name in sorted(OPERATORS)}
    lines = (f"{name}\n    {step}" for name, step in steps.items())
    show_json(steps) if as_json else show("\n".join(lines))


def _reworded(rows: list[dict[str, Any]], config: Config, root: Path) -> list[dict[str, Any]]:
    from metaopt.run.jobs import run_job  # the gateway is slow to import

    name = f"cdr-build-{digest(*distinct_requests(rows))}"
    return run_job(lambda job: reword(rows, job.models, job.workers), config, root, name, ROLES)


def _check_free(output: Path | None, force: bool) -> None:
    if output and output.is_file() and output.stat().st_size and not force:
        raise click.ClickException(f"{output} exists. Choose another file, or pass --force.")


def _deliver(rows: Sequence[Mapping[str, Any]], output: Path | None, as_json: bool) -> None:
    counts = views.track_counts(rows)
    if output:
        write_rows(rows, output)
    else:
        for row in rows:
            click.echo(jsonl([row]), nl=False)
    click.echo(
        json.dumps(counts, indent=2) if as_json else views.counts_text(counts), err=not output
    )
