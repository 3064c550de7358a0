"""The [objective] table: checked against the project, and turned into a run's objective."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain

from metaopt.config import Config, ObjectiveConfig
from metaopt.formatting import few
from metaopt.gateway.prices import find_price
from metaopt.objective import FALSE_MARKS, TRUE_MARKS, Objective, mark_of
from metaopt.records import Splits
from metaopt.tasks.splits import place

log = logging.getLogger("metaopt")


def stated_objective(table: ObjectiveConfig) -> Objective:
    return Objective(
        table.maximize or "pass_rate",
        table.minimize,
        table.tolerance if table.minimize else 0.0,
        table.must_pass,
        table.candidate_model,
    )


def is_same_objective(table: ObjectiveConfig, stored: Objective) -> bool:
    """Writing down what a run chose for itself is no change."""
    stated = replace(stated_objective(table), is_automatic=stored.is_automatic)
    if stored.is_automatic and not table.maximize:
        stated = replace(stated, maximize=stored.maximize)
    return stated == stored


def announce(objective: Objective, splits: Splits) -> None:
    if objective != Objective():
        log.info("Objective: %s.", objective.describe())
    if objective.minimize and splits.test:
        for warning in too_tight(objective, objective.margin([task.group for task in splits.test])):
            log.warning("%s", warning)


def too_tight(objective: Objective, margin: float) -> Iterator[str]:
    if objective.minimize and margin > objective.tolerance:
        enough = min(margin + 0.005, 0.99)
        yield (
            "With so few test tasks, even a saving that changes no result will end `inconclusive`."
            f" Add tasks, or raise objective.tolerance to {enough:.2f} or more."
        )


def objective_fault(config: Config, splits: Splits, agent_models: Collection[str]) -> str | None:
    table, others = config.objective, sorted({*agent_models} - {"default"})
    if table.candidate_model and table.candidate_model not in others:
        return (
            f"objective.candidate_model: should name a [models] table, other than `default`, that"
            f" the agent may call. There {'are: ' + few(others) if others else 'is none'}."
        )
    if table.candidate_model and "default" not in agent_models:
        return "objective.candidate_model: the baseline runs on [models.default], which is missing."
    if table.minimize == "dollars":
        for role in sorted(agent_models):
            if find_price(config.models[role]) is None:
                return (
                    f"models.{role}.price: dollars are minimized, and this model's price is not"
                    " known. Add `price = { input = 1.0, output = 4.0 }`, per million tokens."
                )
    return _must_pass_fault(table.must_pass, splits) if table.must_pass else None


def _must_pass_fault(column: str, splits: Splits) -> str | None:
    tasks = list(chain(*splits))
    columns = sorted({name for task in tasks for name in task.extra})
    if column not in columns:
        close = difflib.get_close_matches(column, columns, n=1)
        known = f"Their other columns are: {few(columns, 10) or 'none'}."
        return f"objective.must_pass: no task has a column {column!r}. " + (
            f"Did you mean {close[0]!r}?" if close else known
        )
    for task in tasks:
        if mark_of(task, column) not in (*TRUE_MARKS, *FALSE_MARKS):
            return (
                f"objective.must_pass: {place(task)} has {task.extra[column]!r:.50} under"
                f" {column!r}. Write true, false or nothing."
            )
    if not any(mark_of(task, column) in TRUE_MARKS for task in tasks):
        return f"objective.must_pass: {column!r} is true for no task, so it would protect none."
    return None
