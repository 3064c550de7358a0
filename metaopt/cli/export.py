from __future__ import annotations

from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.review import export as exports
from metaopt.review.record import read_project
from metaopt.review.wording import SHORT, count, describe_trim
from metaopt.text import printable


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--branch", metavar="NAME", help="A branch in the agent's repo, one commit per edit.")
@click.option("--patch", type=click.Path(path_type=Path), metavar="FILE", help="For `git apply`.")
@click.option("--dir", "folder", type=click.Path(path_type=Path), metavar="DIR", help="The files.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="The N best, numbered.")
@click.option(
    "--drop", multiple=True, metavar="EDIT", help="Leave this edit out, and score the rest."
)
@click.option("--force", is_flag=True, help="Overwrite the branch, the patch or the files.")
@model_options
@config_option
@run_option
@json_option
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
    if not (branch or patch or folder):
        raise click.UsageError("Say where to: --branch NAME, --patch FILE or --dir DIR.")
    if top and (name or drop):
        raise click.UsageError("--top chooses the candidates itself, so it takes no ID or --drop.")
    targets = exports.Targets(patch, folder, branch, force)
    if drop:
        from metaopt.project.definition import load_project
        from metaopt.project.trim import drop_edits

        with read_project(file, run_name) as record:
            exports.check_targets(record, targets)
        project = load_project(file, model_table(model))
        trimmed = drop_edits(project, record.folder, name or "best", drop)
        click.echo(printable(describe_trim(trimmed)), err=True)
        name = trimmed["id"]
    with read_project(file, run_name) as record:
        if top:
            ranked = enumerate(exports.top_candidates(record, top), start=1)
            plan = [(candidate, targets.numbered(rank)) for rank, candidate in ranked]
            if len(plan) < top:
                click.echo(f"The run has only {count(len(plan), 'distinct candidate')}.", err=True)
        else:
            plan = [(record.resolve(name or "best"), targets)]
        done = exports.export(record, plan)
    if as_json:
        return show_json(done)
    for one in done:
        title = f"Candidate {one['id'][:SHORT]}, {count(one['edits'], 'edit')}."
        show("\n".join([f"{title} {one['standing']}", *one["written"]]))
    return None
