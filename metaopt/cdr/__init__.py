"""CDR-Bench: recipes of text operators, the tasks made from them, and their scores."""

from pathlib import Path
from typing import Any

from metaopt.cdr.executor import RecipeResult, Step, StepTrace, run_recipe
from metaopt.cdr.operators import OPERATORS, register_filter, register_mapper

__all__ = [
    "OPERATORS",
    "RecipeResult",
    "Step",
    "StepTrace",
    "compare",
    "predict",
    "register_filter",
    "register_mapper",
    "run_recipe",
]


def predict(
    tasks: str | Path, output: str | Path, config: str | Path = ".", **options: Any
) -> dict[str, Any]:
    """Run an agent or a model over a task file, with the options of `metaopt cdr predict`."""
    from metaopt.api.runs import config_file
    from metaopt.cdr import predicting

    return predicting.predict(config_file(config), {"tasks": tasks, "output": output, **options})


def compare(*predictions: str | Path, k: int = 3, seed: int = 0) -> dict[str, Any]:
    """The summary of each file of predictions, by its path."""
    from metaopt.cdr.scoring import Scores

    return {str(path): Scores.of_files(Path(path), k=k, seed=seed).summary for path in predictions}
