"""The baseline: the user's files, less everything that a candidate must not see."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from metaopt.credentials import find_secrets, is_secret_file
from metaopt.errors import InputError
from metaopt.export.provenance import PROVENANCE
from metaopt.git import CandidateRepo
from metaopt.git.files import encode
from metaopt.git.folders import read_content
from metaopt.git.snapshot import Source, snapshot
from metaopt.run.contents import Contents
from metaopt.run.held_out import HeldOut
from metaopt.run.project import Project
from metaopt.store.state import RunState
from metaopt.text import scrub

log = logging.getLogger("metaopt")

QUOTES_TASKS = "it quotes val or test tasks; remove them, or list it in agent.keep"
HOLDS_SECRETS = "it may hold keys; grant variables with agent.env"


def take_baseline(project: Project, repo: CandidateRepo) -> tuple[str, Source]:
    agent = project.config.agent
    if (files := project.callables.files) is not None:
        if bad := [p for p in files if {"", ".", "..", ".git"} & set(p.split("/"))]:
            raise InputError(f"files: {bad[0]!r} is not a relative path inside the agent's folder.")
        blobs = {path: repo.blob(encode(text)) for path, text in files.items()}
        return repo.tree(blobs), Source()
    assert agent.repo
    folder, screen = agent.repo.resolve(), _Screen(project, agent.repo.resolve())
    exports = [
        mark.parent for depth in ("*", "*/*") for mark in folder.glob(f"{depth}/{PROVENANCE}")
    ]
    skipped = [*project.outputs(), project.notes, *exports]
    tree, source = snapshot(repo, folder, skipped, screen.why_left_out)
    return tree, replace(source, unchecked=tuple(screen.unchecked))


def changed_files(project: Project, repo: CandidateRepo, state: RunState) -> list[str]:
    """The files in which today's baseline differs from the one that a run began with."""
    before = state.origin.tree
    tree, source = take_baseline(project, repo)
    changed = list(repo.changes(before, tree))
    agent = project.config.agent
    if state.config.get("agent", {}).get("keep") != agent.keep:
        return changed
    # A run that took in a file which would be left out today goes on with it.
    for path, reason in source.left_out:
        entry = repo.entry(before, path)
        if entry and read_content(Path(source.repo or "", path)) == (
            repo.read(entry.sha),
            entry.mode,
        ):
            changed.remove(path)
            log.warning(
                "%s is in this run's baseline. `metaopt run --new` would leave it out, since %s.",
                *(path, reason),
            )
    return changed


class _Screen:
    """Decides which of the files in the agent's folder stay out of checkouts."""

    def __init__(self, project: Project, folder: Path) -> None:
        private = [path.resolve() for path in project.private_files()]
        self.unchecked: list[str] = []
        self._folder = folder
        self._private = tuple(f"{path}/" for path in private)
        self._sizes = {path: path.stat().st_size for path in private if path.is_file()}
        self._logs = list(_own_logs())
        self._keys = project.key_values()
        self._held_out = HeldOut(project.splits)
        self._keep = project.config.agent.keep
        self._kept = GitIgnoreSpec.from_lines(self._keep)

    def why_left_out(self, file: Path, content: bytes) -> str | None:
        if f"{os.path.realpath(file)}/".startswith(self._private) or self._is_copy(content):
            return "it is the config, a task file or a grader"
        if any(os.path.samestat(file.lstat(), own) for own in self._logs):
            return "it is this run's log"
        path = str(file.relative_to(self._folder))
        # A pattern that keeps a knowledge base must not let in a secret that lies beside it.
        is_vouched_for = path in self._keep
        if is_secret_file(path) and not is_vouched_for:
            return HOLDS_SECRETS
        contents, quotes_tasks = Contents(content), False
        for text in contents:
            if scrub(text, self._keys) != text or (not is_vouched_for and find_secrets(text)):
                return HOLDS_SECRETS
            quotes_tasks = quotes_tasks or self._held_out.found_in(text)
        if quotes_tasks and not self._kept.match_file(path):
            return QUOTES_TASKS
        if quotes_tasks or not contents.is_complete:
            self.unchecked.append(path)
        return None

    def _is_copy(self, content: bytes) -> bool:
        sizes = self._sizes.items()
        return any(
            0 < size == len(content) and path.read_bytes() == content for path, size in sizes
        )


def _own_logs() -> Iterator[os.stat_result]:
    """The files behind stdout and stderr. In the repo, they would change every baseline."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            yield os.fstat(stream.fileno())
