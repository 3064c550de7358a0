"""Turns on the watch for outages, and sets how long a run waits for one to end."""

from __future__ import annotations

from collections.abc import Iterable

from metaopt.config import Config, ModelConfig, SearchConfig
from metaopt.evaluation import Evaluator
from metaopt.records import Task

LEAST_PATIENCE = 60.0  # seconds


def watch_for_outages(config: Config, evaluator: Evaluator, tasks: Iterable[Task]) -> None:
    """Unless a `patience` is stated, a run waits as long as it has lasted.

    Whoever started a run a minute ago is still there, and would rather be told the cause.
    """
    tables: list[SearchConfig | ModelConfig] = [config.search, *config.models.values()]
    stated = [table.patience for table in tables if "patience" in table.model_fields_set]

    def patience() -> float:
        earned = max(evaluator.budget.seconds, LEAST_PATIENCE)
        return min(stated or (earned, config.search.patience))

    store = evaluator.store
    newest = [member.candidate.tree for member in store.population()[-1:]]
    evaluator.outages.start(tasks, [store.state.baseline.tree, *newest], patience)
