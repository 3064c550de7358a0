from __future__ import annotations

from pathlib import Path

import click

from metaopt.api.runs import run_folders
from metaopt.cli.common import config_option, json_option, show, show_json
from metaopt.formatting import count, size
from metaopt.run.cleanup import free_traces


@click.command()
@click.option("--dry-run", "-n", is_flag=True, help="Only say how much would be freed.")
@click.option("--run", "run_name", metavar="RUN", help="This run alone.")
@config_option
@json_option
def gc(dry_run: bool, run_name: str | None, file: Path, as_json: bool) -> None:
    """Delete the model calls and logs of runs that are over, apart from their best candidate's.

    Candidates, scores, answers and diagnoses stay, so reports and exports are as before.
    """
    folders = run_folders(file, [run_name] if run_name else [])
    results = [free_traces(folder, dry_run) for folder in folders]
    if as_json:
        return show_json([result._asdict() for result in results])
    verb = "would free about" if dry_run else "freed"
    for run, freed, calls, skipped in results:
        done = f"{verb} {size(freed)}, from {count(calls, 'model call')}"
        show(f"Run {run}: {f'left alone, since {skipped}' if skipped else done}.")
    return None
