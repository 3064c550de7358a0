"""CDR-Bench: recipes of text operators, the tasks made from them, and their scores."""

from metaopt.cdr.executor import RecipeResult, Step, StepTrace, run_recipe
from metaopt.cdr.operators import OPERATORS, register_filter, register_mapper

__all__ = [
    "OPERATORS",
    "RecipeResult",
    "Step",
    "StepTrace",
    "register_filter",
    "register_mapper",
    "run_recipe",
]
