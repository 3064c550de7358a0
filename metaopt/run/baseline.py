"""The baseline: the user's files, less everything that a candidate must not see."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from metaopt.errors import InputError
from metaopt.export.provenance import PROVENANCE
from metaopt.git import CandidateRepo
from metaopt.git.files import encode
from metaopt.git.snapshot import Source, snapshot
from metaopt.run.held_out import HeldOut
from metaopt.run.project import Project
from metaopt.text import scrub

ENV_FILE = re.compile(r"\.env(\.(?!example|sample|template).+)?")
KEY_LIKE = re.compile(r"(?=.*\d).{13,}|.{20,}")  # unlike "not-needed", which code may well hold


def take_baseline(project: Project, repo: CandidateRepo) -> tuple[str, Source]:
    agent = project.config.agent
    if (files := project.callables.files) is not None:
        if bad := [p for p in files if {"", ".", "..", ".git"} & set(p.split("/"))]:
            raise InputError(f"files: {bad[0]!r} is not a relative path inside the agent's folder.")
        blobs = {path: repo.blob(encode(text)) for path, text in files.items()}
        return repo.tree(blobs), Source()
    assert agent.repo
    folder, secrets = agent.repo.resolve(), list(filter(KEY_LIKE.fullmatch, project.secrets()))
    private = [path.resolve() for path in project.private_files()]
    sizes = {path: path.stat().st_size for path in private if path.is_file()}
    held_out = HeldOut(project.splits)
    kept, own_logs = GitIgnoreSpec.from_lines(agent.keep), list(_own_logs())
    within = tuple(f"{path}/" for path in private)

    def is_copy(content: bytes) -> bool:
        return any(0 < n == len(content) and p.read_bytes() == content for p, n in sizes.items())

    def why_left_out(file: Path, content: bytes) -> str | None:
        text = content.decode(errors="replace")
        if f"{os.path.realpath(file)}/".startswith(within) or is_copy(content):
            return "it is the config, a task file or a grader"
        if any(os.path.samestat(file.lstat(), log) for log in own_logs):
            return "it is this run's log"
        if ENV_FILE.fullmatch(file.name) or scrub(text, secrets) != text:
            return "it may hold keys; grant variables with agent.env"
        if held_out.found_in(text) and not kept.match_file(file.relative_to(folder)):
            return "it quotes val or test tasks; remove them, or list it in agent.keep"
        return None

    exports = [
        mark.parent for depth in ("*", "*/*") for mark in folder.glob(f"{depth}/{PROVENANCE}")
    ]
    return snapshot(repo, folder, [*project.outputs(), project.notes, *exports], why_left_out)


def _own_logs() -> Iterator[os.stat_result]:
    """The files behind stdout and stderr. In the repo, they would change every baseline."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            yield os.fstat(stream.fileno())
