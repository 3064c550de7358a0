"""A project: its config, tasks and fitness, checked before anything is spent."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.util import cache_from_source
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from metaopt.budget import without_infinity
from metaopt.callables import function_identity
from metaopt.config import (
    BudgetConfig,
    Config,
    Grants,
    ModelConfig,
    entry_module,
    parse,
    read_config,
)
from metaopt.digests import canonical_json, digest
from metaopt.editing.function import EditFunction
from metaopt.errors import InputError
from metaopt.fitness.loading import make_fitness
from metaopt.fitness.references import SCRIPTS, references
from metaopt.fitness.system import FitnessSetup, FitnessSystem
from metaopt.gateway.address import is_loopback, key_variable
from metaopt.gateway.environment import KEY_VARIABLES, served_keys
from metaopt.gateway.prices import FREE, find_price
from metaopt.git.folders import dependency_folders, walk
from metaopt.records import Split, Splits
from metaopt.run.held_out import splits_by_input
from metaopt.run.objectives import objective_fault
from metaopt.sandbox import Policy, find_python
from metaopt.sandbox.access import command_words
from metaopt.store import Store, list_runs, output_paths
from metaopt.tasks.attachments import by_folder
from metaopt.tasks.splits import join_spellings

OWN_ROLES = ("analyzer", "editor")
DEFAULT_DOLLARS, DEFAULT_HOURS, DEFAULT_EDITS = 5.0, 8.0, 100
HASHED_AT_ONCE = 200  # tasks
SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)
KEY_LIKE = re.compile(r"(?=.*\d).{13,}|.{20,}")  # unlike "not-needed", which code may well hold


@dataclass(frozen=True)
class Callables:
    """What `metaopt.optimize` can be given in place of commands and a repo."""

    agent: Callable[[Mapping[str, str], str], Any] | None = None
    editor: EditFunction | None = None
    files: Mapping[str, str] | None = None
    rollout_cost: float = 0.0
    edit_cost: float = 0.0


@dataclass(frozen=True)
class Project:
    file: Path  # metaopt.toml, which need not exist for a run from Python
    config: Config
    fitness: FitnessSystem
    listed: Splits  # before spellings of one question are brought together
    callables: Callables = field(default_factory=Callables)
    stored_splits: Splits | None = None  # an existing run's, where they differ from a new run's
    has_other_model: bool = False  # `--model` has replaced the config's own.

    def __post_init__(self) -> None:
        if fault := self._agent_fault() or self._editor_fault() or self._grant_fault():
            raise InputError(f"{self.file}: {fault}")
        _ = self.fitness_setup  # It checks the project.
        if fault := objective_fault(self.config, self.splits, self.agent_models):
            raise InputError(f"{self.file}: {fault}")

    @cached_property
    def splits(self) -> Splits:
        return self.stored_splits or join_spellings(self.listed, self._latest_splits)

    def as_in(self, store: Store) -> Project:
        """The project with its tasks where the run has them, provided that they are the same."""
        wanted = store.state.identity.get("tasks")
        if self.splits is self.listed or wanted in (None, self._tasks_digest):
            return self
        if _digest_tasks(splits := self.listed) != wanted:
            splits = join_spellings(self.listed, partial(splits_by_input, store))
        return replace(self, stored_splits=splits) if _digest_tasks(splits) == wanted else self

    def _latest_splits(self) -> Mapping[str, Split]:
        if not (runs := list_runs(self.root)):
            return {}
        with closing(Store(runs[-1].database, read_only=True)) as store:
            return splits_by_input(store)

    @cached_property
    def fitness_setup(self) -> FitnessSetup:
        return self.fitness.configure(self.config, self.splits)

    @property
    def root(self) -> Path:
        return self.file.absolute().parent

    @property
    def notes(self) -> Path:
        return self.config.editor.notes or self.root / "notes.md"

    @property
    def mutations(self) -> list[str]:
        editor, models = self.config.editor, self.config.models
        offered = ["code", *(["examples"] if self.config.agent.examples else [])]
        model = models.get("editor") or models.get("default")
        # A model that a CPU can serve writes edits slowly and to no effect; examples do help it.
        weak = (
            model and model.local and not (model.tools or editor.command or self.callables.editor)
        )
        if weak and "mutations" not in editor.model_fields_set:
            return offered[-1:]
        return [kind for kind in offered if kind in editor.mutations]

    @property
    def agent_models(self) -> set[str]:
        return set(self.config.models) - {*OWN_ROLES, *self.fitness_setup.private_models}

    @property
    def is_repeatable(self) -> bool:
        """The config's claim is about its own model and `params`. No timing repeats."""
        is_timed = self.config.objective.minimize == "seconds"
        return self.config.agent.repeatable and not (self.has_other_model or is_timed)

    def grants(self, table: str) -> Grants:
        """Those in force. A vendor's key is withheld where the gateway serves that vendor."""
        models = self.config.models
        editors = ["editor" if "editor" in models else "default"]
        roles = self.agent_models if table == "agent" else models.keys() & editors
        stated = self._grants[table]
        served = served_keys(stated.env, [models[role] for role in roles])
        return stated.model_copy(update={"env": [n for n in stated.env if n not in served]})

    def own_keys(self, table: str) -> list[str]:
        """The vendors' keys that reach the agent or the editor, whose calls bypass the gateway."""
        replaced = ["OPENAI_API_KEY"] if table == "agent" else []
        return [n for n in self.grants(table).env if n in KEY_VARIABLES and n not in replaced]

    def key_notes(self) -> Iterator[str]:
        """What becomes of each vendor's key that the config grants."""
        for table in ("agent", "editor"):
            for key in sorted({*self._grants[table].env} - {*self.grants(table).env}):
                yield (
                    f"{table}.env grants {key}, but [models] has that vendor's model. The {table}"
                    " calls that one through the gateway, and does not get the key."
                )
            for key in self.own_keys(table):
                yield (
                    f"{table}.env grants {key}, so the {table}'s model calls with it are not"
                    " budgeted, retried or traced. Remove it, and give that model a [models] table."
                )

    def private_files(self) -> list[Path]:
        """Tasks, graders and the config: no candidate may read them."""
        graders = sorted({*self._grader_files, *self.fitness_setup.hidden})
        bytecode = [Path(cache_from_source(str(path))) for path in graders if path.suffix == ".py"]
        compiled = [path for path in bytecode if path.exists()]
        return [self.file.absolute(), *self._task_files, *graders, *compiled]

    @cached_property
    def _task_files(self) -> list[Path]:
        """The tables and folders of tasks, and what they name or link to elsewhere."""
        stated = self.config.tasks.paths
        spaces = (task.workspace for split in self.listed for task in split if task.workspace)
        named = {path for workspace in spaces for path in workspace.paths}
        elsewhere = (path for path in by_folder(named) if not any(map(path.is_relative_to, stated)))
        return [*stated, *sorted(elsewhere)]

    @cached_property
    def _grader_files(self) -> set[Path]:
        """The graders, with whatever they import or name, unless the agent uses that too."""
        agent, stated = self.config.agent, self.fitness.private_paths()
        shared: set[Path] = set()
        if agent.repo and stated:
            module = entry_module(agent.entry or "").replace(".", "/")
            starts = [*command_words(agent.command or ""), f"{module}.py", f"{module}/__init__.py"]
            shared = references([agent.repo / name[:250] for name in starts], agent.repo)
        granted = {*agent.read, *agent.write, *self.config.editor.read, *self.config.editor.write}
        return {*stated, *(references(stated, self.root) - shared - granted)}

    def outputs(self) -> list[Path]:
        return output_paths(self.root)

    def secrets(self) -> list[str]:
        """The values of provider keys, and of granted variables that look like keys."""
        granted = [n for table in self._grants.values() for n in table.env if SECRET_NAME.search(n)]
        models = self.config.models.values()
        values = [os.environ.get(name or "") for name in (*granted, *map(key_variable, models))]
        values += [urlsplit(model.base_url).password for model in models]
        return [value.strip() for value in values if value]

    def key_values(self) -> list[str]:
        """Those of the secrets that no file would hold by chance."""
        return list(filter(KEY_LIKE.fullmatch, self.secrets()))

    def closed_to_all(self) -> list[Path]:
        """What no grant opens, not even to a grader."""
        history = [above / ".git" for top in self._folders for above in (top, *top.parents)]
        tasks = self._task_files
        return [self.file.absolute(), *tasks, *self.outputs(), *history, self.root / ".env"]

    @property
    def _folders(self) -> list[Path]:
        return [self.root, *filter(None, [self.config.agent.repo])]

    @property
    def _grants(self) -> dict[str, Grants]:
        tables = {"agent": self.config.agent, "editor": self.config.editor}
        return tables | ({"fitness": grants} if (grants := self.fitness_setup.grants) else {})

    def policy(self, table: str, hidden: list[Path]) -> Policy:
        agent = self.config.agent
        command = (agent if table == "agent" else self.config.editor).command
        never, folders = [*self.private_files(), *self.closed_to_all(), *hidden], self._folders
        python = find_python(agent.python, agent.repo)
        limits, packages = self.config.sandbox, dependency_folders(agent.repo)
        return Policy(table, python, self.grants(table), limits, command, never, folders, packages)

    def identity(self) -> dict[str, str]:
        """Digests of all that a score depends on, apart from the baseline's files."""
        config, fitness = self.config, self.fitness
        graders = [
            (path / name).read_bytes().hex() if path.is_dir() else path.read_bytes().hex()
            for path in sorted(self._grader_files)
            if path.suffix in SCRIPTS or path in fitness.private_paths()  # not a log that it writes
            if path.exists()
            for name in (sorted(walk(path)) if path.is_dir() else [""])
        ]
        scoring = {
            role: [model.name, urlsplit(model.base_url).hostname, model.params]
            for role, model in config.models.items()
            if role not in {*OWN_ROLES, *self.fitness_setup.idle_models}
        }
        unscored = {"repo", "editable", "examples", "keep"}
        how_it_runs = config.agent.model_dump(mode="json", exclude=unscored) | dict(config.sandbox)
        # While they are not stated, the keys below leave a stored run's digest as it is.
        how_it_runs["isolation"] = config.sandbox.isolation or "full"
        stated = config.agent.model_fields_set | config.sandbox.model_fields_set
        for key in {"overlay", "backend", "image", "build", "build_timeout", "disk_mb"} - stated:
            del how_it_runs[key]
        # A grader that lacked a grant gave no grade, so adding one must not end the user's run.
        grants = Grants.model_fields if self.fitness_setup.grants else {}
        parts = {
            "fitness": [
                *(each.model_dump(exclude={"timeout", *grants}) for each in config.fitness.tables),
                self.fitness_setup.identity(),
                graders,
            ],
            "models": scoring,
            "agent": [
                json.dumps(how_it_runs).replace(str(self.root), ""),  # a project may be moved
                function_identity(self.callables.agent),
            ],
        }
        return {"tasks": self._tasks_digest} | {name: digest(part) for name, part in parts.items()}

    @cached_property
    def _tasks_digest(self) -> str:
        return _digest_tasks(self.splits)

    def _agent_fault(self) -> str | None:
        agent, given = self.config.agent, self.callables
        if given.files is None and not agent.repo:
            return 'agent.repo: missing. Add `repo = "path/to/the/agent"` under [agent].'
        if agent.repo and not agent.repo.is_dir():
            return f"agent.repo: {agent.repo} is not a folder. Paths are relative to the config."
        if not (given.agent or agent.command or agent.entry):
            return 'agent: add `command = "python agent.py"`, or `entry = "module:function"`.'
        if agent.python and not os.access(agent.python, os.X_OK):
            return f"agent.python: {agent.python} is not a program."
        if (
            agent.repo
            and agent.command
            and f"{agent.repo}/" in agent.command.replace(f"{agent.repo}/.venv", "")
        ):
            return (
                "agent.command: it names a file in the repo by its full path, so it would never run"
                " a candidate's copy. Use a path relative to the repo."
            )
        return None

    def _editor_fault(self) -> str | None:
        editor, models = self.config.editor, self.config.models
        if not self.mutations:
            return "editor.mutations: none can be made. `examples` needs agent.examples."
        if editor.notes and not editor.notes.is_file():
            return f"editor.notes: there is no file {editor.notes}."
        program = next(iter(command_words(editor.command or "")), "")
        if program and "=" not in program and program not in ("cd", "export", "exec", "set"):
            path = self.policy("editor", []).search_path()
            if not (program.startswith(("./", "(")) or shutil.which(program, path=path)):
                return f"editor.command: the program {program!r} was not found."
        outside = editor.command or self.callables.editor
        if "code" in self.mutations and not outside and not {"default", "editor"} & set(models):
            return (
                "models.default: missing, so nothing can write edits. Add [models.default] with"
                " the model's `name`, or an [editor] `command`."
            )
        return None

    def _grant_fault(self) -> str | None:
        keys = {key_variable(model) for model in self.config.models.values()}
        for table, grants in self._grants.items():
            if table != "editor" and (leaked := keys & set(grants.env)):
                return (
                    f"{table}.env: {leaked.pop()} is a provider's key, which never reaches a"
                    " candidate. Remove it: a key for the gateway takes its place."
                )
            closed = self.closed_to_all() if table == "fitness" else self.private_files()
            for path in (*grants.read, *grants.write):
                if not path.exists():
                    return f"{table}: {path} is granted, but does not exist."
                if any(path.is_relative_to(no) for no in (*closed, *self.outputs())):
                    return f"{table}: {path} holds tasks, a grader, settings or results."
        return None


def _digest_tasks(splits: Splits) -> str:
    """The `digest` of the three lists of rows, without ever holding all of their JSON."""
    hashed = hashlib.sha256()
    for opening, split in zip(("[[", "], [", "], ["), splits, strict=True):
        hashed.update(opening.encode())
        tasks = sorted(split, key=attrgetter("id"))
        for at in range(0, len(tasks), HASHED_AT_ONCE):
            rows = [(t.id, t.group or "", t.row()) for t in tasks[at : at + HASHED_AT_ONCE]]
            hashed.update((b", " if at else b"") + canonical_json(rows)[1:-1])
    hashed.update(b"]]")
    return hashed.hexdigest()[:16]


def load_project(file: Path, model: Mapping[str, str] | None = None) -> Project:
    """Reads a project. `model`, a [models] table, then serves agent, analyzer and editor."""
    values = read_config(file)
    if model:
        if "base_url" not in model and "base_url" in values.get("models", {}).get("default", {}):
            raise InputError(
                f"--model replaces models.default, which has a `base_url` in {file}."
                " Add --base-url, so that your tasks go only where you mean them to."
            )
        kept = {k: v for k, v in values.get("models", {}).items() if k not in OWN_ROLES}
        values["models"] = kept | {"default": dict(model)}
    config = parse(Config, values, file)
    fitness = make_fitness(config.fitness, file)
    splits = fitness.load_splits(config.tasks)
    return Project(file, config, fitness, splits, has_other_model=bool(model))


def limits_for(stated: BudgetConfig, models: Mapping[str, ModelConfig]) -> BudgetConfig:
    """The limits in force. A run with no limit still ends, and a paid model has a cap."""
    limits = without_infinity(stated)
    if limits == BudgetConfig():
        limits = BudgetConfig(hours=DEFAULT_HOURS, edits=DEFAULT_EDITS)
    prices = [
        find_price(model) or (FREE if is_loopback(model) else None) for model in models.values()
    ]
    if stated.dollars is None and any(price != FREE for price in prices):
        return limits.model_copy(update={"dollars": DEFAULT_DOLLARS})
    return limits
