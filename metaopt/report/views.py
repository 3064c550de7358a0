"""population/ and analysis/: views that can be rebuilt from the record."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path

from metaopt.git import CandidateRepo
from metaopt.report.model.measures import BREAKDOWN_VIEW, breakdown
from metaopt.report.model.record import Record, read_run
from metaopt.report.page.render import render_page
from metaopt.store import RunFolder, Store
from metaopt.text import printable

PAGE = "report.html"


def write_diffs(folder: RunFolder, store: Store, repo: CandidateRepo) -> None:
    """Writes each member's diff, which applies to the user's own files with `git apply`."""
    start, prefix = store.state.origin.tree, store.state.source.prefix
    for member in store.population()[1:]:
        path = folder.make("population") / f"{member.candidate.id}.diff"
        if not path.exists() or not path.stat().st_size:
            path.write_bytes(repo.patch(start, member.candidate.tree, prefix))


def write_history(record: Record) -> None:
    """Writes the attempts as Markdown. A model's words are code, so a viewer fetches nothing."""
    analysis = record.folder.make("analysis")
    with (
        (analysis / "history.md").open("w", encoding="utf-8") as history,
        (analysis / "diagnoses.md").open("w", encoding="utf-8") as diagnoses,
    ):
        for attempt in record.store.history():
            made = f", candidate {attempt.mutant}" if attempt.mutant else ""
            title = f"## Attempt {attempt.id}: {record.outcome(attempt.outcome)}{made}"
            history.write(_entry(title, attempt.summary, attempt.reason))
            if attempt.diagnosis:
                diagnoses.write(_entry(title, attempt.summary, attempt.diagnosis))


def write_views(folder: RunFolder) -> Path:
    """Writes every view, and returns the path of the page."""
    with read_run(folder) as record:
        write_diffs(folder, record.store, record.repo)
        write_history(record)
        analysis = folder.make("analysis")
        (analysis / BREAKDOWN_VIEW).write_text(json.dumps(breakdown(record)))
        (analysis / PAGE).write_text(render_page(record), encoding="utf-8")
    return analysis / PAGE


def _entry(title: str, *texts: str) -> str:
    body = "\n".join(filter(None, texts))
    return printable(f"{title}\n\n{textwrap.indent(body, '    ')}\n\n")
