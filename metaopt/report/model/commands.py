"""The commands that a report suggests. Each names its run, since a later one may be the default."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metaopt.formatting import SHORT


def command(run: str, *words: object) -> str:
    return shlex.join(["metaopt", *map(str, words), "--run", run])


def export_command(report: Mapping[str, Any], config: Path | None = None) -> str:
    """It names the candidate too, since `best` moves while a run is live or is extended."""
    run = report["run"]
    target = ("--branch", f"metaopt-{run}") if report["in_git"] else ("--patch", f"{run}.patch")
    options = [*(("--config", str(config)) if config else ()), *target]
    return f"{command(run, 'export', report['best']['id'][:SHORT])} {shlex.join(options)}"


def how_to_go_on(report: Mapping[str, Any]) -> str:
    """`metaopt run` continues only the latest run."""
    if report["is_latest"]:
        return "`metaopt run` carries on"
    return f"`metaopt run --from {report['run']}` starts a new run from its best"
