"""What an export says of its candidate, and a folder that holds both."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from metaopt.formatting import SHORT, count, one_line, percent
from metaopt.git import CandidateRepo, Changes
from metaopt.git.folders import write_files
from metaopt.records import Candidate, as_text
from metaopt.report.model.commands import command
from metaopt.report.model.edits import Edit
from metaopt.report.model.record import Record
from metaopt.report.objectives import ship_with, verdict_details
from metaopt.report.wording import audits, compared
from metaopt.store import list_runs
from metaopt.text import printable

PROVENANCE = "METAOPT_EXPORT.md"


def title_of(record: Record, candidate: Candidate) -> str:
    return f"Candidate {candidate.id[:SHORT]} of metaopt run {record.folder.name}"


def describe_result(record: Record, candidate: Candidate) -> str:
    if candidate.tree == record.reference.tree:
        said = "This is the baseline itself, not an improvement on it."
    elif result := record.comparison_json(candidate):
        said = " ".join([compared(result), *verdict_details(result), *audits(result)])
    else:
        said = " ".join([compared(None), *_untested(record, candidate)])
    inherited = record.store.state.inherited
    return f"{said} The baseline is the best of run {inherited.run}." if inherited else said


def _untested(record: Record, candidate: Candidate) -> Iterator[str]:
    if record.objective.must_pass and record.store.count_tasks()["test"]:
        test = command(record.folder.name, "eval", candidate.id[:SHORT], "--split", "test")
        yield f"Warning: not all must-pass tasks are checked until you run `{test}`."
    if table := record.objective.candidate_model:
        yield ship_with(table)


def write_folder(record: Record, candidate: Candidate, edits: list[Edit], folder: Path) -> None:
    files = record.repo.files(candidate.tree)
    stale: Changes = {
        path: None
        for path in _exported_before(record, folder)
        if path not in files and not (folder / path).is_dir()
    }
    write_files(record.repo, stale, folder)
    write_files(record.repo, files, folder)
    agent, source = record.store.state.config.get("agent", {}), record.source
    start = agent.get("command") or agent.get("entry")
    dirty = " plus uncommitted changes" if source.dirty else ""
    lines = [
        f"# {title_of(record, candidate)}\n",
        f"{describe_result(record, candidate)}\n",
        f"- Tree: {candidate.tree}",
        f"- Val {record.objective.measure} (optimistic): {percent(record.val(candidate))}",
        *([f"- Made from commit {source.head}{dirty}"] if source.head else []),
        *([f"- Starts with `{start}`"] if start else []),
        *_model_lines(record),
        *(f"- Not included: {path}" for path, _ in source.left_out),
        f"\n## {count(len(edits), 'edit')}\n",
        # Set as code, since a model wrote the summaries.
        *(f"    {edit.name} {one_line(edit.summary)}. {edit.evidence}" for edit in edits),
    ]
    (folder / PROVENANCE).unlink(missing_ok=True)
    (folder / PROVENANCE).write_bytes(printable("\n".join([*lines, ""])).encode(errors="replace"))


def _model_lines(record: Record) -> list[str]:
    """The gateway chose the model during the run. Without it, the agent must ask by name."""
    table = record.objective.candidate_model or "default"
    model = record.store.state.config.get("models", {}).get(table)
    if not model:
        return []
    forced = f" and the settings {as_text(model['params'])}" if model["params"] else ""
    return [
        "- Model calls take their address and key from the environment, so set your SDK's"
        " variables, such as OPENAI_BASE_URL and OPENAI_API_KEY.",
        f"- It was scored with the model {model['name']}{forced}, whatever it asked for.",
    ]


def _exported_before(record: Record, folder: Path) -> list[str]:
    """The files that an earlier export put in the folder. No others are ever deleted."""
    with suppress(OSError, ValueError):
        if tree := re.search(r"^- Tree: ([0-9a-f]{40})$", (folder / PROVENANCE).read_text(), re.M):
            for run in list_runs(record.folder.root):
                with suppress(FileNotFoundError):  # it is another run's
                    return list(CandidateRepo(run.git).files(tree[1]))
    return []
