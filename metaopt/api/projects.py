"""Starting a project and checking it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metaopt.api.runs import Place, config_file
from metaopt.errors import InputError


def init(
    folder: Place = ".", *, template: str | None = None, repo: Place | None = None
) -> dict[str, Any]:
    """Write a project in `folder`, from a template or around `repo`. Nothing is overwritten."""
    from metaopt.onboarding.init import init_project

    draft = init_project(Path(folder), template, Path(repo) if repo else None)
    return vars(draft) | {"files": list(draft.files)}


def check(
    config: Place = ".", *, rollouts: int = 4, model: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Validate everything, try `rollouts` train tasks, and forecast cost and time.

    `model`, a [models] table, serves the agent, the analyzer and the editor instead.
    """
    from metaopt.onboarding.check import check_project
    from metaopt.run.interrupts import run_to_end
    from metaopt.run.project import load_project

    if rollouts < 1:
        raise InputError(f"rollouts: should be at least 1, not {rollouts}.")
    return run_to_end(check_project(load_project(config_file(config), model), rollouts))
