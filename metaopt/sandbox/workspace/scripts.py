"""Runs a task's own scripts, its tests and its solution, in a workspace."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from metaopt.errors import InputError
from metaopt.records import Phase, Verification, Workspace
from metaopt.sandbox.backend import Finished, Job
from metaopt.sandbox.workspace import task_files
from metaopt.sandbox.workspace.places import LOGS, SOLUTION, TESTS, Place
from metaopt.text import clip

KEPT_CHARS = 30_000  # of the tests' output, and of a diff
VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
ORDINARY_END = "it exited with status"  # As in Harbor, the status of test.sh means nothing.
NEVER_STARTED = re.compile(rf"{ORDINARY_END} 12[67]\b")  # as after `rm -rf /bin`


async def solve(place: Place, workspace: Workspace, seconds: float) -> Finished:
    await _add(place, workspace, SOLUTION)
    phase = workspace.solution._replace(timeout=seconds)
    done = await _run(place, workspace, phase, f"{SOLUTION}/solve.sh")
    await place.call("clear", [SOLUTION])
    return done


async def verify(place: Place, workspace: Workspace, instruction: str) -> Verification:
    """`place` is the verifier's, if the task has one."""
    own = workspace.verifier or workspace
    intended = task_files.intended_words(workspace, instruction)
    restored = await place.call("restore_runners", intended)
    await place.call("clear", [f"{LOGS}/verifier"])
    if own.defined_in != "tests":
        await place.call("clear", [TESTS])
        await _add(place, workspace, TESTS)
    done = await _run(place, own, workspace.tests, f"{TESTS}/test.sh")
    output = clip(done.output + done.log, KEPT_CHARS)
    found = await place.call("rewards")
    rewards = {name: found[name] for name in task_files.reward_files(workspace) if name in found}
    was_stopped = done.failure and not done.failure.startswith(ORDINARY_END)
    if was_stopped or (not rewards and NEVER_STARTED.match(done.failure or "")):
        return Verification(output, {}, done.failure, restored=restored)
    return Verification(output, rewards, restored=restored)


def variables(stated: Mapping[str, str], granted: Collection[str]) -> dict[str, str]:
    """A task's variables. It may take the user's own only where the config grants them."""

    def value(text: str) -> str:
        if not (named := VARIABLE.fullmatch(text)):
            return text
        found = os.environ.get(named[1], named[2]) if named[1] in granted else named[2]
        if found is None:
            raise InputError(
                f'it needs ${named[1]}. Export it, and grant it: [agent] env = ["{named[1]}"]'
            )
        return found

    return {name: value(text) for name, text in stated.items()}


async def _add(place: Place, workspace: Workspace, folder: str) -> None:
    source = workspace.root / folder.lstrip("/")
    await place.add(folder, partial(task_files.copy_scripts, source, place.located))


async def _run(place: Place, workspace: Workspace, phase: Phase, path: str) -> Finished:
    assert phase.timeout
    job = Job(
        Path(place.workdir),
        "",
        phase.timeout,
        task_files.script_command(workspace.root / path.lstrip("/"), place.located(path)),
        env=variables(phase.env, place.sandbox.policy.grants.env),
        network=phase.network,
        memory_mb=workspace.memory_mb,
        disk_mb=workspace.storage_mb,
    )
    return await place.run(job, phase.user)
