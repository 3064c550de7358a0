"""Task folders in Harbor's layout, and what metaopt cannot honour in one."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt
from pydantic_core import to_jsonable_python

from metaopt.config import TasksConfig, parse
from metaopt.digests import digest, files_digest
from metaopt.errors import InputError
from metaopt.formatting import count
from metaopt.records import STARTING_FILES, Phase, Task, Workspace
from metaopt.tasks.columns import read_split
from metaopt.tasks.folders import read_text
from metaopt.tasks.rows import label_text

INSTRUCTION, SETTINGS = "instruction.md", "task.toml"
COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
# Benchmarks mark their files, so that they can be kept out of training data.
CANARY = re.compile(
    r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))*(?:\s*\n)?", re.I
)
MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}
DEEPEST = 3  # folders between the one that is named and a task, as in Harbor's cache of downloads
SHOWN_FAULTS = 10
UNSUPPORTED = {
    "steps": "multi-step tasks",
    "environment.gpus": "GPUs",
    "environment.tpu": "TPUs",
    "environment.mcp_servers": "MCP servers",
    "environment.healthcheck": "health checks",
    "environment.skills_dir": "a task's own skills",
    "verifier.environment.gpus": "GPUs",
    "verifier.environment.healthcheck": "health checks",
    "verifier.collect": "commands in other services",
}

Network = Literal["public", "no-network", "allowlist"]
Size = Annotated[str, Field(pattern=r"(?i)^\s*\d+(\.\d*)?\s*[KMG]\s*$")]


class _Table(BaseModel, allow_inf_nan=False):
    """Unknown keys are ignored, as in Harbor."""

    env: dict[str, str] = {}
    network_mode: Network | None = None


class _Agent(_Table):
    timeout_sec: PositiveFloat | None = None
    user: str | int | None = None


class _Environment(_Table):
    docker_image: str | None = None
    build_timeout_sec: PositiveFloat = 600
    os: str = "linux"
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    storage_mb: PositiveInt | None = None
    memory: Size | None = None
    storage: Size | None = None
    workdir: Annotated[str, Field(pattern="^/")] | None = None
    allow_internet: bool | None = None


class _Verifier(_Agent):
    timeout_sec: PositiveFloat = 600
    environment_mode: Literal["shared", "separate"] | None = None
    environment: _Environment | None = None


class _Artifact(BaseModel):
    source: str
    service: Literal["main"] | None = None


class _Settings(BaseModel):
    metadata: dict[str, Any] = {}
    artifacts: list[str | _Artifact] = []
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    solution: _Table = _Table()
    environment: _Environment = _Environment()


def is_task_folder(folder: Path) -> bool:
    return (folder / SETTINGS).is_file() or (folder / INSTRUCTION).is_file()


def find_task_folders(folder: Path, depth: int = DEEPEST) -> list[Path]:
    if is_task_folder(folder):
        return [folder]
    inner = (path for path in sorted(folder.iterdir()) if depth and not path.name.startswith("."))
    return [task for path in inner if path.is_dir() for task in find_task_folders(path, depth - 1)]


def read_task_folders(top: Path, config: TasksConfig) -> list[Task]:
    """Reads every task, and reports the faults of all of them at once."""
    tasks, faults = [], []
    for folder in find_task_folders(top):
        name = top.name if folder == top else folder.relative_to(top).as_posix()
        try:
            tasks.append(_read_task(folder, name, config))
        except (InputError, OSError) as error:
            faults.append(str(error))
    if faults:
        more = f"\n... and {len(faults) - SHOWN_FAULTS:,} more" if faults[SHOWN_FAULTS:] else ""
        raise InputError(
            f"{top}: {count(len(faults), 'task')} cannot be run. Fix or move out:\n"
            + "\n".join(faults[:SHOWN_FAULTS])
            + more
        )
    if not tasks:
        raise InputError(
            f"{top}: holds no task folders. Each has an {INSTRUCTION} and tests/test.sh. For tasks"
            " in a table, name its file."
        )
    return tasks


def _read_task(folder: Path, name: str, config: TasksConfig) -> Task:
    file = folder / SETTINGS
    try:
        stated = tomllib.loads(read_text(file)) if file.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file}: {error}") from None
    settings = parse(_Settings, stated, file)
    workspace = _workspace(folder.resolve(), settings)
    if lacking := list(_unsupported(stated, settings, workspace)):
        raise InputError(f"{folder}: metaopt does not support {'; '.join(lacking)}.")
    if not (instruction := CANARY.sub("", read_text(folder / INSTRUCTION))).strip():
        raise InputError(f"{folder / INSTRUCTION}: it is empty.")
    metadata = to_jsonable_python(settings.metadata, inf_nan_mode="null")
    columns = config.columns.get("split", "split"), config.columns.get("group", "group")
    split, group = (label_text(metadata.get(str(column))) or None for column in columns)
    marks = {
        STARTING_FILES: digest([files_digest(folder / "environment"), workspace.image]),
        "tests_digest": digest([files_digest(folder / "tests"), settings.model_dump(mode="json")]),
    }
    return Task(
        os.fsencode(name).decode(errors="replace"),
        instruction,
        group=group,
        split=read_split(split, str(file)),
        extra=metadata | marks,
        where=str(folder),
        workspace=workspace,
    )


def _workspace(folder: Path, settings: _Settings) -> Workspace:
    shared, tests = settings.environment, settings.verifier
    own = tests.environment or shared
    verifier = None
    if tests.environment or tests.environment_mode == "separate":
        stated = tests.environment.docker_image if tests.environment else None
        if stated or (folder / "tests/Dockerfile").is_file():
            verifier = _place(folder, own, stated, "tests")
        else:
            verifier = _place(folder, own, shared.docker_image, "environment")
        verifier = replace(verifier, agent=_phase(tests, own, tests.env))
    return replace(
        _place(folder, shared, shared.docker_image, "environment"),
        agent=_phase(settings.agent, shared, {}),
        tests=_phase(tests, own, tests.env),
        solution=_phase(settings.agent, shared, settings.solution.env),
        verifier=verifier,
        artifacts=[each if isinstance(each, str) else each.source for each in settings.artifacts],
    )


def _place(folder: Path, table: _Environment, image: str | None, defined_in: str) -> Workspace:
    return Workspace(
        folder,
        image=image,
        has_dockerfile=(folder / defined_in / "Dockerfile").is_file(),
        build_timeout=table.build_timeout_sec,
        workdir=table.workdir and os.path.normpath(table.workdir),
        cpus=table.cpus,
        memory_mb=table.memory_mb or _megabytes(table.memory),
        storage_mb=table.storage_mb or _megabytes(table.storage),
        defined_in=defined_in,
    )


def _phase(own: _Agent, shared: _Environment, env: dict[str, str]) -> Phase:
    mode = own.network_mode or shared.network_mode
    network = mode == "public" if mode else shared.allow_internet
    return Phase(
        own.timeout_sec, network, None if own.user is None else str(own.user), shared.env | env
    )


def _megabytes(size: str | None) -> int | None:
    if not size:
        return None
    size = size.strip().upper()
    return int(float(size[:-1]) * MEGABYTES[size[-1]])


def _unsupported(
    stated: dict[str, Any], settings: _Settings, workspace: Workspace
) -> Iterator[str]:
    for key, what in UNSUPPORTED.items():
        *tables, name = key.split(".")
        table = reduce(lambda outer, inner: outer.get(inner, {}), tables, stated)
        if table.get(name) not in (None, 0, [], ""):
            yield f"{what} ({key})"
    for name in COMPOSE_FILES:
        for part in ("environment", "tests") if workspace.verifier else ("environment",):
            if (workspace.root / part / name).exists():
                yield f"compose files ({part}/{name})"
    if settings.environment.os.lower() != "linux":
        yield f'containers other than Linux (environment.os = "{settings.environment.os}")'
    parts = settings.environment, settings.agent, settings.verifier, settings.verifier.environment
    if any(part and part.network_mode == "allowlist" for part in parts):
        yield 'lists of allowed hosts (network_mode = "allowlist")'
    is_open = {phase.network is not False for phase in (workspace.agent, workspace.tests)}
    if workspace.has_image and not workspace.verifier and len(is_open) > 1:
        yield "a container whose network changes between the agent and the tests (network_mode)"
    if workspace.workdir == "/" and not workspace.has_image:
        yield 'environment.workdir = "/" without an image'
