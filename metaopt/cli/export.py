from __future__ import annotations

from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.review import export as exports
from metaopt.review.record import SHORT, read_project
from metaopt.review.wording import count


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--branch", metavar="NAME", help="A branch in the agent's repo, one commit per edit.")
@click.option("--patch", type=click.Path(path_type=Path), metavar="FILE", help="For `git apply`.")
@click.option("--dir", "folder", type=click.Path(path_type=Path), metavar="DIR", help="The files.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="The N best, numbered.")
@click.option("--force", is_flag=True, help="Overwrite the branch, the patch or the files.")
@config_option
@run_option
@json_option
def export(
    name: str | None,
    branch: str | None,
    patch: Path | None,
    folder: Path | None,
    top: int | None,
    force: bool,
    file: Path,
    run_name: str | None,
    as_json: bool,
) -> None:
    """Write out the best candidate, or ID."""
    if not (branch or patch or folder):
        raise click.UsageError("Say where to: --branch NAME, --patch FILE or --dir DIR.")
    if top and name:
        raise click.UsageError("--top chooses the candidates itself, so it takes no ID.")
    targets = exports.Targets(patch, folder, branch, force)
    with read_project(file, run_name) as record:
        if top:
            ranked = enumerate(exports.top_candidates(record, top), start=1)
            plan = [(candidate, targets.numbered(rank)) for rank, candidate in ranked]
        else:
            plan = [(record.resolve(name or "best"), targets)]
        done = exports.export(record, plan)
    if as_json:
        show_json(done)
    for one in done:
        if not as_json:
            title = f"Candidate {one['id'][:SHORT]}, {count(one['edits'], 'edit')}."
            show("\n".join([f"{title} {one['standing']}", *one["written"]]))
