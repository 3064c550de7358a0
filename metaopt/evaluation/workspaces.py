"""What a rollout's workspace adds to its grading and its record."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from metaopt.config import AgentConfig
from metaopt.errors import GraderError
from metaopt.gateway.conversation import commands
from metaopt.records import WORKSPACE, Assignment, Rollout, Task, Work
from metaopt.sandbox.inside.archives import LARGEST_ARCHIVE, extract
from metaopt.sandbox.janitor import temporary_folder
from metaopt.store import Store
from metaopt.text import clip, scrub

LONG_TASK = 10  # An agent may take hundreds of turns on a task folder, so its defaults are higher.
COMMANDS_CHARS = 60_000  # about 300 commands with their results
ANSWER_CHARS = 20_000  # kept of what it prints meanwhile


def assignment(task: Task, needs: Collection[str]) -> Assignment | None:
    return Assignment(task.workspace, set(needs)) if task.workspace else None


def call_limit(config: AgentConfig, key: str, task: Task) -> int:
    is_long = task.workspace and not task.workspace.files and key not in config.model_fields_set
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
def unpacked(work: Work | None, needs: Collection[str]) -> Iterator[Path | None]:
    """A copy of the workspace for a grader that asks. Links that lead out of it are left out."""
    if not (work and "workspace" in needs):
        yield None
        return
    if work.archive is None:
        raise GraderError(f"the workspace is over {LARGEST_ARCHIVE >> 20} MB, too large to grade")
    with temporary_folder("metaopt-workspace-") as folder:
        extract(io.BytesIO(work.archive), folder / "workspace")
        yield folder / "workspace"
