from __future__ import annotations

from contextlib import closing
from pathlib import Path

import click

from metaopt.cli.common import config_option, json_option, run_option, show, show_json
from metaopt.review.summary import describe, summarize
from metaopt.store import Store, find_run


@click.command()
@config_option
@run_option
@json_option
def report(file: Path, run_name: str | None, as_json: bool) -> None:
    """Summarize a run."""
    folder = find_run(file.absolute().parent, run_name)
    with closing(Store(folder.database)) as store:
        summary = summarize(folder, store)
    show_json(summary) if as_json else show(describe(summary))
