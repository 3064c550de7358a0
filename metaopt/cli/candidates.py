"""The commands that score a candidate again, trim it or write it out."""

from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import open_run
from metaopt.cli.common import run_options, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.formatting import SHORT, count
from metaopt.records import SPLITS, Split
from metaopt.report.model.commands import command
from metaopt.report.model.edits import list_edits
from metaopt.report.objectives import verdict_details
from metaopt.report.terminal import describe_score
from metaopt.report.wording import compared, describe_trim


@click.command()
@click.argument("name", metavar="[ID]", default="best")
@click.option(
    "--split", type=click.Choice(SPLITS), help="Each use of test is counted.  [default: val]"
)
@click.option("--tasks", type=click.Path(path_type=Path), metavar="FILE", help="Another task file.")
@click.option("--drop", multiple=True, metavar="N", help="Leave edit #N out first.")
@model_options
@run_options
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


@click.command()
@click.argument("name", metavar="[ID]", default="best")
@model_options
@run_options
def prune(name: str, file: Path, run_name: str | None, as_json: bool, **model: str | None) -> None:
    """Remove the edits of the best candidate, or ID, whose absence costs nothing on val.

    The result is named `pruned`, and is compared with the baseline on test.
    """
    run = open_run(file, run_name, model=model_table(model))
    pruned = run.prune(name)
    if as_json:
        return show_json(pruned)
    show(describe_trim(pruned))
    if pruned["removed"]:
        show("\n".join([compared(pruned["test"]), *verdict_details(pruned["test"] or {})]))
        export_it = command(run.name, "export", "pruned")
        show(f"`{export_it}` writes out what is left, as {pruned['id'][:SHORT]}.")
    return None


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--branch", metavar="NAME", help="A branch in the agent's repo, one commit per edit.")
@click.option("--patch", type=click.Path(path_type=Path), metavar="FILE", help="For `git apply`.")
@click.option("--dir", "folder", type=click.Path(path_type=Path), metavar="DIR", help="The files.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="The N best, numbered.")
@click.option("--drop", multiple=True, metavar="N", help="Leave edit #N out, and score the rest.")
@click.option("--force", is_flag=True, help="Overwrite the branch, the patch or the files.")
@model_options
@run_options
def export(
    name: str | None,
    branch: str | None,
    patch: Path | None,
    folder: Path | None,
    top: int | None,
    drop: tuple[str, ...],
    force: bool,
    file: Path,
    run_name: str | None,
    as_json: bool,
    **model: str | None,
) -> None:
    """Write out the best candidate, or ID."""
    done = open_run(file, run_name, model=model_table(model)).export(
        name, branch=branch, patch=patch, dir=folder, top=top, drop=drop, force=force
    )
    if as_json:
        return show_json(done)
    for one in done:
        title = f"Candidate {one['id'][:SHORT]} of run {one['run']}, {count(one['edits'], 'edit')}."
        show("\n".join([f"{title} {one['standing']}", *list_edits(one["holds"]), *one["written"]]))
    return None
