"""CoEval: tasks written by teacher models, and answers scored by a panel of judge models.

Each function imports its own machinery, so that `metaopt coeval stats` starts without the engine.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any


def generate(config: str | Path = ".", items: int = 200, **options: Any) -> dict[str, Any]:
    """Have the teachers write tasks, with the options of `metaopt coeval generate`."""
    from metaopt.api.runs import config_file
    from metaopt.coeval.teachers import generate_tasks

    return generate_tasks(config_file(config), {"items": items, **options})


def rank(
    config: str | Path, students: Sequence[str | Path], split: str | None = None
) -> dict[str, Any]:
    """Rank [models] tables, or folders that hold a version of the agent."""
    from metaopt.api.runs import config_file
    from metaopt.coeval.students import rank_students

    names = [students] if isinstance(students, str) else [str(name) for name in students]
    return rank_students(config_file(config), names, split)


def stats(scores: str | Path) -> dict[str, Any]:
    """Measure a panel's agreement and biases from a table of its scores."""
    from metaopt.coeval.diagnostics import diagnose
    from metaopt.coeval.table import read_table

    return diagnose(read_table(Path(scores)))
