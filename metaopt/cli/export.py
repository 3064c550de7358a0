from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import open_run
from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.formatting import SHORT, count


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
    done = open_run(file, run_name, model=model_table(model)).export(
        name, branch=branch, patch=patch, dir=folder, top=top, drop=drop, force=force
    )
    if as_json:
        return show_json(done)
    for one in done:
        title = f"Candidate {one['id'][:SHORT]}, {count(one['edits'], 'edit')}."
        show("\n".join([f"{title} {one['standing']}", *one["written"]]))
    return None
