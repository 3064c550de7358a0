"""The search from Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from metaopt.api.runs import Place, Run, config_file
from metaopt.config import Config, TasksConfig, parse, read_config
from metaopt.editing.outside import EditFunction
from metaopt.errors import InputError
from metaopt.fitness.base import Fitness
from metaopt.fitness.custom import Function
from metaopt.fitness.registry import make_fitness
from metaopt.records import SPLITS, Splits, Task
from metaopt.report.record import read_run
from metaopt.run.interrupts import run_to_end
from metaopt.run.optimize import optimize_project
from metaopt.run.project import Callables, Project
from metaopt.tasks import split_tasks, tasks_from_rows

Rows = Iterable[Mapping[str, Any] | str] | Place  # a string among rows is a bare input
Table = Mapping[str, Any]


@dataclass(frozen=True)
class Result:
    report: dict[str, Any]  # as `metaopt report --json`
    files: Mapping[str, str]  # the best candidate's
    patch: bytes  # from the baseline to the best, for `git apply`
    path: Path  # the run's folder
    run: Run = field(repr=False, compare=False)  # it scores with the same callables


def optimize(
    config: Place | None = None,
    *,
    agent: Callable[[Mapping[str, str], str], Any] | Table | None = None,
    fitness: Callable[[dict[str, Any], str], Any] | Table | str | None = None,
    editor: EditFunction | Table | None = None,
    files: Mapping[str, str] | None = None,
    repo: Place | None = None,
    tasks: Rows | None = None,
    train: Rows | None = None,
    val: Rows | None = None,
    test: Rows | None = None,
    models: Table | None = None,
    search: Table | None = None,
    budget: Table | None = None,
    sandbox: Table | None = None,
    repeatable: bool | None = None,
    rollout_cost: float = 0.0,
    edit_cost: float = 0.0,
    directory: Place = ".",
    new: bool = False,
) -> Result:
    """Run the search of `metaopt run`, or continue it.

    `config` is a metaopt.toml or its folder. Arguments that are mappings override keys of its
    tables, or stand in for them. Without a config, runs are kept under `directory`.

    Callables may be sync or async, and are not sandboxed:
      agent(files, input) -> answer
      fitness(task, answer) -> a score, true or false, or {"score": ..., "feedback": ...}
      editor(files, brief) -> files
    `rollout_cost` and `edit_cost` are what one call is declared to cost, in dollars.
    """
    if config is None and agent is None:
        config = Path(directory, "metaopt.toml")
    file = config_file(config) if config else Path(directory, "metaopt.toml")
    values = read_config(file) if config else {}
    of_agent = {"repo": repo and str(Path(repo).absolute()), "repeatable": repeatable}
    tables = [
        ("agent", agent),
        ("agent", {key: value for key, value in of_agent.items() if value is not None}),
        ("fitness", {"kind": fitness} if isinstance(fitness, str) else fitness),
        ("editor", editor),
        ("models", models),
        ("search", search),
        ("budget", budget),
        ("sandbox", sandbox),
    ]
    for name, table in tables:
        if isinstance(table, Mapping):
            values[name] = {**values.get(name, {}), **table}
    parsed = parse(Config, values, file)
    threaded = parsed.search.workers > 1
    grader = (
        Function(fitness, threaded) if callable(fitness) else make_fitness(parsed.fitness, file)
    )
    splits = _splits(grader, parsed.tasks, tasks=tasks, train=train, val=val, test=test)
    given = Callables(
        agent if callable(agent) else None,
        editor if callable(editor) else None,
        files,
        rollout_cost,
        edit_cost,
    )
    return _run(Project(file, parsed, grader, splits, given), new)


def _splits(fitness: Fitness, config: TasksConfig, **stated: Rows | None) -> Splits:
    given = {name: rows for name, rows in stated.items() if rows is not None}
    if not given:
        return fitness.load_splits(config)
    read = {name: _read(fitness, config, rows, name) for name, rows in given.items()}
    listed = [replace(task, split=split) for split in SPLITS for task in read.get(split, [])]
    if ("tasks" in given and listed) or not given.keys() & {"tasks", "train"}:
        raise InputError("Give either `tasks`, or `train` with any of `val` and `test`.")
    listed += read.get("tasks", [])
    for task in listed:
        fitness.check_task(task)
    return split_tasks(listed, config, need_test="tasks" in given)


def _read(fitness: Fitness, config: TasksConfig, rows: Rows, name: str) -> list[Task]:
    if isinstance(rows, str | os.PathLike):
        return fitness.read_tasks(Path(rows), config)
    # To iterate over either would give the names of its columns, as if they were inputs.
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        raise InputError(
            f"{name}: should be a list of rows or a file's path, not a {type(rows).__name__}."
            ' From pandas, use to_dict("records").'
        )
    whole = [{"input": row} if isinstance(row, str) else row for row in rows]
    return tasks_from_rows(whole, config, name) if whole else []


def _run(project: Project, new: bool) -> Result:
    folder = run_to_end(optimize_project(project, new), project.config.search.workers)
    run = Run(folder, lambda: project)
    with read_run(folder) as record:
        patch = record.repo.patch(record.origin.tree, record.best.tree, record.source["prefix"])
    return Result(run.report(), dict(run.files()), patch, run.path, run)
