"""The commands that only read runs."""

from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import compare_runs, open_run
from metaopt.cli import common
from metaopt.cli.common import config_option, json_option, run_options, show_json
from metaopt.report.model.lineage import nodes_of
from metaopt.report.model.record import read_project
from metaopt.report.terminal import (
    describe,
    detail_lines,
    diff_lines,
    log_lines,
    page,
    runs_lines,
    stat_lines,
    status_lines,
)


@click.command()
@run_options
def status(file: Path, run_name: str | None, as_json: bool) -> None:
    """Where a run stands, live or finished."""
    found = open_run(file, run_name).status()
    show_json(found) if as_json else click.echo("\n".join(status_lines(found)))


@click.command()
@click.argument("name", metavar="[ID]", default="best")
@click.option("--markdown", is_flag=True, help="Print the text of a pull request.")
@run_options
def report(name: str, markdown: bool, file: Path, run_name: str | None, as_json: bool) -> None:
    """Summarize a run: the verdict on the best candidate, or ID, its edits and the spend."""
    if markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    run = open_run(file, run_name)
    if markdown:
        click.echo(run.markdown(name), nl=False)
    else:
        summary = run.report(name)
        show_json(summary) if as_json else common.show(describe(summary))


@click.command()
@click.option("--all", "-a", "every", is_flag=True, help="Include attempts that were not accepted.")
@run_options
def log(every: bool, file: Path, run_name: str | None, as_json: bool) -> None:
    """The lineage of candidates, as a tree. Val scores are optimistic."""
    with read_project(file, run_name) as record:
        nodes = nodes_of(record, every)
    if as_json:
        show_json([node._asdict() for node in nodes])
    else:
        page(log_lines(record, nodes))


@click.command()
@click.argument("name", metavar="[ID]", default="best")
@run_options
def show(name: str, file: Path, run_name: str | None, as_json: bool) -> None:
    """One candidate or attempt: its evidence, its diagnosis and its diff.

    ID is best (the default), baseline, pruned, an attempt's number, or the start of an id.
    """
    detail = open_run(file, run_name).show(name)
    show_json(detail) if as_json else page(detail_lines(detail))


@click.command()
@click.argument("names", metavar="[[FROM] ID]", nargs=-1)
@click.option("--parent", is_flag=True, help="Against its parent.")
@click.option("--stat", is_flag=True, help="Only count the lines of each file.")
@run_options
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


@click.command()
@click.argument("names", metavar="[RUN]...", nargs=-1)
@config_option
@json_option
def runs(names: tuple[str, ...], file: Path, as_json: bool) -> None:
    """Compare every run, or the named ones. Rates read: baseline → best."""
    reports = compare_runs(file, names)
    show_json(reports) if as_json else common.show("\n".join(runs_lines(reports)))
