"""The search from Python."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from metaopt.run.runs import start_from
from metaopt.tasks import split_tasks, tasks_from_rows

Rows = Iterable[Mapping[str, Any] | str] | Place  # a string among rows is a bare input
Table = Mapping[str, Any]
Grader = Fitness | Callable[[dict[str, Any], str], Any] | Table | str

_PATH = (str | os.PathLike, "a path")
_TABLE = (Mapping, "a mapping")
_ROWS = (Iterable | os.PathLike, "a list of rows or a file's path")
_GRADERS: tuple[Any, ...] = (Fitness, Callable, Mapping, str)
_ONE_GRADER = "a Fitness, a function, a mapping or a kind"
_DOLLARS = (Real, "a number of dollars")
# For each argument of `optimize`: the types that it can use, and their description.
ARGUMENTS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("config", "repo", "directory"), _PATH),
    **dict.fromkeys(("agent", "editor"), ((Callable, Mapping), "a function or a mapping")),
    "fitness": ((*_GRADERS, list, tuple), f"{_ONE_GRADER}, or a list of them"),
    **dict.fromkeys(("files", "models", "objective", "search", "budget", "sandbox"), _TABLE),
    **dict.fromkeys(("tasks", *SPLITS), _ROWS),
    **dict.fromkeys(("repeatable", "new"), (bool, "True or False")),
    **dict.fromkeys(("rollout_cost", "edit_cost"), _DOLLARS),
    "from_run": (str, "a run's name"),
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
    fitness: Grader | Sequence[Grader | tuple[Grader, float]] | None = None,
    editor: EditFunction | Table | None = None,
    files: Mapping[str, str] | None = None,
    repo: Place | None = None,
    tasks: Rows | None = None,
    train: Rows | None = None,
    val: Rows | None = None,
    test: Rows | None = None,
    models: Table | None = None,
    objective: Table | None = None,
    search: Table | None = None,
    budget: Table | None = None,
    sandbox: Table | None = None,
    repeatable: bool | None = None,
    rollout_cost: float = 0.0,
    edit_cost: float = 0.0,
    directory: Place = ".",
    new: bool = False,
    from_run: str | None = None,
) -> Result:
    """Run the search of `metaopt run`, or continue it.

    `config` is a metaopt.toml or its folder. Arguments that are mappings override keys of its
    tables, or stand in for them. Without a config, runs are kept under `directory`.
    `from_run` names a run whose best is the new baseline, as `metaopt run --from` does.

    `fitness` may also be an instance of `metaopt.Fitness`, or the name of a kind. A list of any
    of these, each alone or in a pair with its weight, takes the place of `[[fitness]]`.

    Callables may be sync or async, and are not sandboxed:
      agent(files, input) -> answer, or a `metaopt.Answer` that also says what it cost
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
        ("editor", editor),
        ("models", models),
        ("objective", objective),
        ("search", search),
        ("budget", budget),
        ("sandbox", sandbox),
    ]
    for name, table in tables:
        if isinstance(table, Mapping):
            values[name] = {**values.get(name, {}), **table}
    graders = _weighted(fitness) if isinstance(fitness, list | tuple) else [(fitness, None)]
    if isinstance(fitness, list | tuple):
        values["fitness"] = [_listed_table(*weighted) for weighted in graders]
    elif fitness is not None:
        values["fitness"] = _lone_table(fitness, values.get("fitness", {}))
    parsed = parse(Config, values, file)
    made = [] if fitness is None else [_made(given, file) for given, _ in graders]
    grader = make_fitness(parsed.fitness, file, made)
    splits = _splits(grader, parsed.tasks, tasks=tasks, train=train, val=val, test=test)
    given = Callables(
        agent if callable(agent) else None,
        editor if callable(editor) else None,
        files,
        rollout_cost,
        edit_cost,
    )
    return _run(Project(file, parsed, grader, splits, given), new, from_run)


def _check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse, by name, an argument that could not be used."""
    for name, value in arguments.items():
        types, wanted = ARGUMENTS[name]
        if value is None and (optimize.__kwdefaults__ or {}).get(name) is None:
            continue
        _check_type(name, value, types, wanted)
        if types is Real and not 0 <= value < math.inf:
            raise InputError(f"{name}: should be 0 or more, not {value!r}.")
    for path, text in (arguments["files"] or {}).items():
        if not (isinstance(path, str) and isinstance(text, str)):
            raise InputError(f"files: should map paths to text, not {path!r} to {text!r:.80}.")
    if arguments["files"] is not None and arguments["repo"] is not None:
        raise InputError("Give either `files` or `repo`, not both.")


def _check_type(name: str, value: object, types: Any, wanted: str) -> None:
    if isinstance(value, type):
        raise InputError(f"{name}: {value.__name__} is a class. Pass an instance of it.")
    if not isinstance(value, types) or isinstance(value, bytes):
        raise InputError(f"{name}: should be {wanted}, not {value!r:.80}.")


def _weighted(listed: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each fitness of a list, with its weight if it has one."""
    pairs = [
        item if isinstance(item, tuple) and len(item) == 2 else (item, None) for item in listed
    ]
    for given, _ in pairs:
        _check_type("fitness", given, _GRADERS, _ONE_GRADER)
    return pairs


def _listed_table(given: Any, weight: float | None) -> Table:
    table = _lone_table(given, {})
    if not isinstance(given, Mapping | str):
        name = getattr(given, "__name__", type(given).__name__).strip("<>")
        table = {"kind": "function", **table, "name": name}
    return table if weight is None else {**table, "weight": weight}


def _lone_table(given: Any, stated: Any) -> Table:
    """The [fitness] table for one argument. `stated` is the config's."""
    if isinstance(given, Fitness):
        return {"kind": kind_of(given)}
    keys = {"kind": given} if isinstance(given, str) else {} if callable(given) else given
    if isinstance(stated, Mapping):
        return {**stated, **keys}
    if keys and "kind" not in keys:
        raise InputError("fitness: the config has several, so give a `kind`, or the whole list.")
    return keys


def _made(given: object, file: Path) -> FitnessSystem | None:
    if isinstance(given, Fitness):
        return UserFitness(given, file.absolute().parent)
    return UserFunction(given) if callable(given) else None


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


def _run(project: Project, new: bool, earlier: str | None) -> Result:
    if earlier:
        start_from(project, earlier, new)
    folder = run_to_end(optimize_project(project, new and not earlier))
    run = Run(folder, lambda: project)
    with read_run(folder) as record:
        patch = record.repo.patch(record.origin.tree, record.best.tree, record.source.prefix)
    return Result(run.report(), dict(run.files()), patch, run.path, run)
