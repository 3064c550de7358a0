"""Writes candidates out as patches, folders or branches, each with what is known of it."""

from __future__ import annotations

import logging
import os
import shlex
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metaopt.errors import InputError
from metaopt.export.branch import UserRepo
from metaopt.export.provenance import PROVENANCE, describe_result, title_of, write_folder
from metaopt.formatting import count
from metaopt.git import run_git
from metaopt.git.command import UntrustedRepo
from metaopt.records import Candidate, Outcome
from metaopt.report.model.edits import Edit, shipped_edits
from metaopt.report.model.record import Record
from metaopt.text import printable

log = logging.getLogger("metaopt")

MESSAGE_WIDTH = 72


@dataclass(frozen=True)
class Targets:
    patch: Path | None = None
    folder: Path | None = None
    branch: str | None = None
    force: bool = False

    def numbered(self, rank: int) -> Targets:
        return Targets(
            self.patch and self.patch.with_stem(f"{self.patch.stem}-{rank}"),
            self.folder and self.folder / str(rank),
            self.branch and f"{self.branch}-{rank}",
            self.force,
        )


def export_top(record: Record, number: int, targets: Targets) -> list[dict[str, Any]]:
    best = _top_candidates(record, number)
    if len(best) < number:
        log.info("The run has only %s.", count(len(best), "distinct candidate"))
    return export(record, [(one, targets.numbered(rank)) for rank, one in enumerate(best, 1)])


def _top_candidates(record: Record, number: int) -> list[Candidate]:
    """The best first, and then by the objective on val. No two have the same files."""
    ranked = sorted(record.members.values(), key=lambda m: (m.merit, m.val))[::-1]
    distinct: dict[str, Candidate] = {}
    for candidate in (record.best, *(member.candidate for member in ranked)):
        if candidate.tree != record.reference.tree and not record.breaks_must_pass(candidate):
            distinct.setdefault(candidate.tree, candidate)
    return list(distinct.values())[:number] or [record.baseline]


def check_targets(record: Record, targets: Targets) -> None:
    """Refuses targets that cannot be written, before anything is written or spent."""
    patch, folder = targets.patch, targets.folder
    if targets.branch is not None:
        UserRepo(record, agent_folder(record)).check_name(targets.branch, targets.force)
    if patch and patch.is_dir():
        raise InputError(f"{patch} is a folder. Give --patch the name of a file.")
    if patch and os.path.lexists(patch) and not targets.force:
        raise InputError(f"{patch} exists. Name another file, or add --force.")
    if not folder or not os.path.lexists(folder):
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name another.")
    if any(own and folder.samefile(own) for own in _existing(record)):
        raise InputError(f"{folder} holds your own files. Name a new folder, or use --patch.")
    if any(folder.iterdir()) and not targets.force:
        raise InputError(f"{folder} is not empty. Name another folder, or add --force.")


def export(record: Record, plan: Sequence[tuple[Candidate, Targets]]) -> list[dict[str, Any]]:
    for candidate, targets in plan:
        if record.breaks_must_pass(candidate):
            raise InputError(
                f"{title_of(record, candidate)} breaks a must-pass task, so it is not exported."
                " Use --drop to leave out the edit that does."
            )
        check_targets(record, targets)
    try:
        return [_export_one(record, candidate, targets) for candidate, targets in plan]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from None


def patch_of(record: Record, candidate: Candidate) -> bytes:
    """A candidate's patch, under a description that `git apply` skips."""
    diff = record.repo.patch(record.origin.tree, candidate.tree, record.source.prefix)
    lines = [title_of(record, candidate), *textwrap.wrap(describe_result(record, candidate))]
    return "".join(f"# {line}\n" for line in lines).encode(errors="replace") + diff if diff else b""


def agent_folder(record: Record) -> Path | None:
    """The agent's folder today. A project that was moved or copied takes its agent along."""
    if not record.source.repo:
        return None
    moved = record.folder.root.resolve() / (record.source.beside or record.source.repo)
    return moved.resolve() if moved.is_dir() else Path(record.source.repo)


def _export_one(record: Record, candidate: Candidate, targets: Targets) -> dict[str, Any]:
    edits = shipped_edits(record, candidate)
    written = []
    # An attempt's commit stands on the earlier ones of its round, whatever became of them.
    for edit in edits:
        if edit.attempt and edit.attempt.outcome is Outcome.DROPPED and edit is not edits[-1]:
            log.warning("It holds %s, which screening dropped. --drop leaves it out.", edit.name)
    if targets.branch:
        user_repo = UserRepo(record, agent_folder(record))
        commits = [(edit.commit.tree, _message(record, candidate, edit)) for edit in edits]
        note = user_repo.write_branch(targets.branch, commits, targets.force)
        written.append(f"Made the branch {targets.branch} in {user_repo.folder}.{note}")
    if targets.patch:
        targets.patch.parent.mkdir(parents=True, exist_ok=True)
        targets.patch.write_bytes(patch := patch_of(record, candidate))
        use = f"Apply it with: {_apply_command(record, targets.patch)}" if patch else "It is empty."
        written.append(f"Wrote {targets.patch}. {use}")
    if targets.folder:
        write_folder(record, candidate, edits, targets.folder)
        written.append(f"Wrote {targets.folder}; {PROVENANCE} there says where it came from.")
    result = record.comparison(candidate)
    return {
        "id": candidate.id,
        "run": record.folder.name,
        "edits": len(edits),
        "holds": [edit.json() for edit in edits],
        "val": record.val(candidate),
        "gain": result.gain if result else None,
        "verdict": result.verdict if result else "inconclusive",
        "standing": describe_result(record, candidate),
        "patch": targets.patch and str(targets.patch),
        "dir": targets.folder and str(targets.folder),
        "branch": targets.branch,
        "written": written,
    }


def _message(record: Record, candidate: Candidate, edit: Edit) -> str:
    whole = (
        f"{title_of(record, candidate)}, with all its edits. {describe_result(record, candidate)}"
    )
    paragraphs = [edit.diagnosis, f"Evidence: {edit.evidence}", whole]
    wrapped = [
        "\n".join(_fill(line) for line in text.splitlines()) for text in paragraphs if text.strip()
    ]
    trailers = [f"Metaopt-Run: {edit.inherited_from or record.folder.name}"]
    trailers += [f"Metaopt-Attempt: {edit.attempt.id}"] if edit.attempt else []
    return printable("\n\n".join([edit.summary, *wrapped, "\n".join(trailers)]))


def _fill(line: str) -> str:
    return textwrap.fill(line, MESSAGE_WIDTH, break_long_words=False, break_on_hyphens=False)


def _apply_command(record: Record, patch: Path) -> str:
    folder, options = agent_folder(record), []
    with suppress(UntrustedRepo, OSError):  # The patch is good without the repo.
        # Inside a repo that ignores the agent, git would skip every path without a word.
        below = folder and run_git(folder, "rev-parse", "--show-prefix", with_exceptions=False)
        if below and below.strip() and not record.source.prefix:
            options = [f"--directory={os.fsdecode(below.strip())}"]
    where = ["-C", os.path.relpath(folder)] if folder else []
    return shlex.join(["git", *where, "apply", *options, str(patch.absolute())])


def _existing(record: Record) -> list[Path]:
    return [own for own in (agent_folder(record), record.folder.root) if own and own.exists()]
