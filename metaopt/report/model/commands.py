"""The commands that a report suggests. Each names its run, since a later one may be the default."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metaopt.formatting import SHORT


def command(run: str, *words: object, config: Path | None = None) -> str:
    project = ("--config", str(config)) if config else ()
    return shlex.join(["metaopt", *map(str, words), "--run", run, *project])


def export_command(report: Mapping[str, Any], config: Path | None = None) -> str:
    """It names the candidate too, since `best` moves while a run is live or is extended."""
    run, best = report["run"], report["best"]["id"][:SHORT]
    target = f"--branch metaopt-{run}" if report["in_git"] else f"--patch {run}.patch"
    return f"{command(run, 'export', best, config=config)} {target}"


def export_verb(report: Mapping[str, Any]) -> str | None:
    """How to offer the export, if at all."""
    if report["verdict"] == "worse" or (report["must_pass"] or {}).get("broken"):
        return None
    return "Ship" if report["verdict"] == "improved" else "Export"


def after_a_new_grader(run: str) -> str:
    """A changed grader makes a run's scores stale, so that run cannot continue."""
    return f"If the grader's files change, `metaopt run --from {run}` goes on from the best edits."


def how_to_go_on(report: Mapping[str, Any]) -> str:
    """`metaopt run` continues only the latest run."""
    if report["is_latest"]:
        return "`metaopt run` carries on"
    return f"`metaopt run --from {report['run']}` starts a new run from its best"
