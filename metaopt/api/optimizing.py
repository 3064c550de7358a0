"""The search from Python."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

from metaopt.api.runs import Place, Run, config_file
from metaopt.config import Config, TasksConfig, parse, read_config
from metaopt.editing.function import EditFunction
from metaopt.errors import InputError
from metaopt.fitness.base import Fitness
from metaopt.fitness.loading import kind_of, make_fitness
from metaopt.fitness.system import FitnessSystem
from metaopt.fitness.user import UserFitness, UserFunction
from metaopt.records import SPLITS, Splits, Task
from metaopt.report.model.record import read_run
from metaopt.run.interrupts import run_to_end
from metaopt.run.optimize import optimize_project
from metaopt.run.project import Callables, Project
from metaopt.tasks import split_tasks, tasks_from_rows

Rows = Iterable[Mapping[str, Any] | str] | Place  # a string among rows is a bare input
Table = Mapping[str, Any]

_PATH = (str | os.PathLike, "a path")
_TABLE = (Mapping, "a mapping")
_ROWS = (Iterable | os.PathLike, "a list of rows or a file's path")
_DOLLARS = (Real, "a number of dollars")
# For each argument of `optimize`: the types that it can use, and their description.
ARGUMENTS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("config", "repo", "directory"), _PATH),
    **dict.fromkeys(("agent", "editor"), ((Callable, Mapping), "a function or a mapping")),
    "fitness": ((Fitness, Callable, Mapping, str), "a Fitness, a function, a mapping or a kind"),
    **dict.fromkeys(("files", "models", "search", "budget", "sandbox"), _TABLE),
    **dict.fromkeys(("tasks", *SPLITS), _ROWS),
    **dict.fromkeys(("repeatable", "new"), (bool, "True or False")),
    **dict.fromkeys(("rollout_cost", "edit_cost"), _DOLLARS),
}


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
    fitness: Fitness | Callable[[dict[str, Any], str], Any] | Table | str | None = None,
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

    `fitness` may also be an instance of `metaopt.Fitness`, or the name of a kind.

    Callables may be sync or async, and are not sandboxed:
      agent(files, input) -> answer
      fitness(task, answer) -> a score, true or false, or {"score": ..., "feedback": ...}
      editor(files, brief) -> files
    `rollout_cost` and `edit_cost` are what one call is declared to cost, in dollars.
    """
    _check_arguments(locals())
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
    if isinstance(fitness, Fitness):
        values["fitness"] = {"kind": kind_of(fitness)}
    parsed = parse(Config, values, file)
    grader = _fitness(fitness, parsed, file)
    splits = _splits(grader, parsed.tasks, tasks=tasks, train=train, val=val, test=test)
    given = Callables(
        agent if callable(agent) else None,
        editor if callable(editor) else None,
        files,
        rollout_cost,
        edit_cost,
    )
    return _run(Project(file, parsed, grader, splits, given), new)


def _check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse, by name, an argument that could not be used."""
    for name, value in arguments.items():
        types, wanted = ARGUMENTS[name]
        if value is None and (optimize.__kwdefaults__ or {}).get(name) is None:
            continue
        if isinstance(value, type):
            raise InputError(f"{name}: {value.__name__} is a class. Pass an instance of it.")
        if not isinstance(value, types) or isinstance(value, bytes):
            raise InputError(f"{name}: should be {wanted}, not {value!r:.80}.")
        if types is Real and not 0 <= value < math.inf:
            raise InputError(f"{name}: should be 0 or more, not {value!r}.")
    for path, text in (arguments["files"] or {}).items():
        if not (isinstance(path, str) and isinstance(text, str)):
            raise InputError(f"files: should map paths to text, not {path!r} to {text!r:.80}.")
    if arguments["files"] is not None and arguments["repo"] is not None:
        raise InputError("Give either `files` or `repo`, not both.")


def _fitness(given: object, config: Config, file: Path) -> FitnessSystem:
    if isinstance(given, Fitness):
        return UserFitness(given, file.absolute().parent)
    return UserFunction(given) if callable(given) else make_fitness(config.fitness, file)


def _splits(fitness: FitnessSystem, config: TasksConfig, **stated: Rows | None) -> Splits:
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


def _read(fitness: FitnessSystem, config: TasksConfig, rows: Rows, name: str) -> list[Task]:
    if isinstance(rows, str | os.PathLike):
        return fitness.read_tasks(Path(rows), config)
    # To iterate over either would give the names of its columns, as if they were inputs.
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        raise InputError(
            f"{name}: should be a list of rows or a file's path, not a {type(rows).__name__}."
            ' From pandas, use to_dict("records").'
        )
    whole = [{"input": row} if isinstance(row, str) else row for row in rows]
    for number, row in enumerate(whole, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"{name}: row {number} should be a mapping or text, not {row!r:.80}.")
    return tasks_from_rows(whole, config, name) if whole else []


def _run(project: Project, new: bool) -> Result:
    folder = run_to_end(optimize_project(project, new))
    run = Run(folder, lambda: project)
    with read_run(folder) as record:
        patch = record.repo.patch(record.origin.tree, record.best.tree, record.source.prefix)
    return Result(run.report(), dict(run.files()), patch, run.path, run)
