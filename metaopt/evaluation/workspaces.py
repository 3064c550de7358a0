"""What a rollout's workspace adds to its grading and its record."""

from __future__ import annotations

import io
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from metaopt.config import AgentConfig
from metaopt.gateway.conversation import commands
from metaopt.records import WORKSPACE, Assignment, Rollout, Task, Work, Workspace
from metaopt.sandbox.inside.archives import extract
from metaopt.sandbox.janitor import temporary_folder
from metaopt.store import Store
from metaopt.text import clip, scrub

LONG_TASK = 10  # An agent may take hundreds of turns on a task folder, so its defaults are higher.
COMMANDS_CHARS = 60_000  # about 300 commands with their results
ANSWER_CHARS = 20_000  # kept of what it prints meanwhile


def assignment(task: Task, needs: Collection[str]) -> Assignment | None:
    return Assignment(task.workspace, set(needs)) if task.workspace else None


def empty_assignment(needs: Collection[str]) -> Assignment | None:
    """For an input that is no task. An agent that works on task folders expects a workspace."""
    return Assignment(Workspace(Path(os.devnull))) if "tests" in needs else None


def call_limit(config: AgentConfig, key: str, task: Task) -> int:
    is_long = task.workspace and not task.workspace.is_row and key not in config.model_fields_set
    return int(getattr(config, key)) * (LONG_TASK if is_long else 1)


def with_evidence(rollout: Rollout, work: Work | None, store: Store) -> Rollout:
    if not work:
        return rollout
    shown = {
        "Commands": clip(commands(store.calls.trace(rollout.scope)), COMMANDS_CHARS),
        "Changes in the workspace": work.diff or "None.",
        "Test output": work.tests.output if work.tests else "",
    }
    shown = {title: scrub(text, store.secrets) for title, text in shown.items() if text}
    return replace(
        rollout,
        answers=[clip(text, ANSWER_CHARS) if work.tests else text for text in rollout.answers],
        details={**rollout.details, WORKSPACE: shown},
        agent_seconds=work.seconds,
    )


@contextmanager
def unpacked(work: Work | None) -> Iterator[Path | None]:
    """A copy of the workspace for a grader that asks. Links that lead out of it are left out."""
    if not (work and work.archive):
        yield None
        return
    with temporary_folder("metaopt-workspace-") as folder:
        extract(io.BytesIO(work.archive), folder / "workspace")
        yield folder / "workspace"
