"""Folders of task folders, and repos that hold only a coding agent's instructions."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import tomlkit

from metaopt.formatting import count, few
from metaopt.git.folders import CLUTTER, DEPENDENCY_FOLDERS, walk
from metaopt.git.instructions import is_instruction
from metaopt.onboarding.init.draft import CONFIG, Draft, Tables
from metaopt.onboarding.init.templates import current_models, from_template
from metaopt.records import SPLITS
from metaopt.tasks.task_folders import DEEPEST, INSTRUCTION, SETTINGS


class CodingAgent(NamedTuple):
    command: str  # It needs no permission to act, since the sandbox confines it.
    model: str  # a key of baseline_repo/models.toml
    files: tuple[str, ...]  # that only it reads


CODING_AGENTS = {
    "claude": CodingAgent(
        "IS_SANDBOX=1 claude -p --dangerously-skip-permissions",
        "claude_small",
        ("CLAUDE.md", ".claude"),
    ),
    "codex": CodingAgent(
        "codex exec --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check -",
        "openai_small",
        ("AGENTS.md", ".codex", ".agents"),
    ),
}


def is_task(folder: Path) -> bool:
    """Stricter than the reader, since any folder may hold an instruction.md."""
    return (folder / INSTRUCTION).is_file() and any(
        (folder / name).exists() for name in (SETTINGS, "tests/test.sh")
    )


def task_folders_in(top: Path) -> list[Path]:
    found = []
    for folder, inner, _ in os.walk(top):
        is_deepest = len(Path(folder).relative_to(top).parts) > DEEPEST
        inner[:] = [n for n in inner if n[0] != "." and n not in {*CLUTTER, *DEPENDENCY_FOLDERS}]
        found += [Path(folder, name) for name in inner if is_task(Path(folder, name))]
        inner[:] = [name for name in inner if not (is_deepest or Path(folder, name) in found)]
    return sorted(found)


def guess_task_folders(places: Iterable[Path], folder: Path, draft: Draft) -> Tables:
    """The tables for the first of `places` that holds task folders, or none."""
    if not (found := next(filter(None, map(task_folders_in, places)), None)):
        return {}
    top = Path(os.path.commonpath([task.parent for task in found]))
    if folder.is_relative_to(top):  # It would hide the agent and the results too.
        draft.to_do.append(f"Move the task folders of {top} into one folder, named tasks.")
        top = folder / "tasks"
    parts = {task.relative_to(top).parts[0] for task in found if task.is_relative_to(top)}
    is_split = "train" in parts and parts <= set(SPLITS)
    paths = (
        {split: top / split for split in SPLITS if split in parts} if is_split else {"file": top}
    )
    named = {key: os.path.relpath(path, folder) for key, path in paths.items()}
    draft.found["Tasks"] = f"{count(len(found), 'task folder')} in {few(list(named.values()))}"
    draft.found["Fitness"] = "each task's tests/test.sh"
    return {"tasks": named, "fitness": {"kind": "tests"}}


def instruction_files(repo: Path) -> list[str]:
    if not repo.is_dir():
        return []
    tasks = tuple(f"{task.relative_to(repo)}/" for task in task_folders_in(repo))
    return sorted(
        path for path in walk(repo) if is_instruction(path) and not path.startswith(tasks)
    )


def around_instructions(files: list[str], task_folders: Tables, draft: Draft) -> Tables:
    """Picks the coding agent that reads these files, or else one that is installed."""
    parts = {part for path in files for part in path.split("/")}
    name = max(
        CODING_AGENTS,
        key=lambda name: (
            not parts.isdisjoint(CODING_AGENTS[name].files),
            bool(shutil.which(name)),
        ),
    )
    draft.found["Start"] = (
        f"{few(files, 3)} instruct a coding agent, so they are laid over each workspace, and"
        f" `{name}` runs there"
    )
    draft.found["Editable"] = "every file, so that skills can be added"
    if not shutil.which(name):
        draft.to_do.append(f"Install `{name}`, or name your coding agent in agent.command.")
    model = current_models()[CODING_AGENTS[name].model]
    draft.found["Model"] = f"{model}, as a guess"
    if not task_folders:
        draft.to_do.append(
            f"Put task folders in tasks/, each with {INSTRUCTION} and tests/test.sh."
        )
    return {
        "agent": {"command": CODING_AGENTS[name].command},
        **(task_folders or {"tasks": {"file": "tasks"}, "fitness": {"kind": "tests"}}),
        "models.default": {"name": model},
    }


def around_task_folders(folder: Path) -> Draft | None:
    """The terminal template's agent, for task folders that have no agent beside them."""
    draft = from_template("terminal")
    if not (tables := guess_task_folders([folder], folder, draft)):
        return None
    config = tomlkit.parse("[agent]" + draft.files[CONFIG].decode().partition("[agent]")[2])
    config["tasks"] = tables["tasks"]
    draft.files = {
        path: data for path, data in draft.files.items() if not path.startswith("tasks/")
    }
    draft.files[CONFIG] = tomlkit.dumps(config).encode()
    draft.to_do[0] = "Name a model that you have a key for, under [models.default]."
    return draft
