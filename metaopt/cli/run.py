from __future__ import annotations

from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, show, show_json
from metaopt.cli.hosted import model_options, model_table
from metaopt.cli.progress import Progress
from metaopt.errors import GraderError, MetaoptError, ProviderError
from metaopt.report.model.commands import after_a_new_grader
from metaopt.report.model.record import read_run
from metaopt.report.model.summary import full_report
from metaopt.report.terminal import describe
from metaopt.run.interrupts import run_to_end
from metaopt.run.optimize import optimize_project
from metaopt.run.project import load_project
from metaopt.run.runs import start_from
from metaopt.run.terminal import outliving_terminal
from metaopt.store import find_run

OTHER_VERDICT = 3  # An error exits with 1, and a wrong argument with 2.


@click.command()
@config_option
@click.option("--new", is_flag=True, help="Start a new run, and leave the latest as it is.")
@click.option(
    "--from", "earlier", metavar="RUN", help="Start at that run's best, with its lessons."
)
@click.option(
    "--fail-unless",
    "wanted",
    type=click.Choice(["improved"]),
    help=f"Exit with status {OTHER_VERDICT} on any other verdict.",
)
@model_options
@json_option
@outliving_terminal()
def run(
    file: Path,
    new: bool,
    earlier: str | None,
    wanted: str | None,
    as_json: bool,
    **model: str | None,
) -> None:
    """Optimize the agent, or continue the unfinished run."""
    project = load_project(file, model_table(model))
    if earlier:
        start_from(project, earlier, new)
    try:
        with Progress() as progress:
            folder = run_to_end(optimize_project(project, new and not earlier, progress))
    except (ProviderError, GraderError) as error:
        go_on = "Once that is fixed, `metaopt run` carries on."
        if isinstance(error, GraderError):
            go_on += f" {after_a_new_grader(find_run(project.root).name)}"
        raise MetaoptError(f"{error}\n{go_on}") from None
    with read_run(folder) as record:
        report = full_report(record)
    show_json(report) if as_json else show(describe(report))
    if wanted and report["verdict"] != wanted:
        click.get_current_context().exit(OTHER_VERDICT)
