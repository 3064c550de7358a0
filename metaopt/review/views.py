"""population/ and analysis/: views that can be rebuilt from the record."""

from __future__ import annotations

import json
from pathlib import Path

from metaopt.git import Vault
from metaopt.review.measures import BREAKDOWN_VIEW, breakdown
from metaopt.review.record import origin, read_run
from metaopt.review.web.page import render_page
from metaopt.review.wording import SHORT, one_line
from metaopt.store import RunFolder, Store
from metaopt.text import printable

PAGE = "report.html"


def write_diffs(folder: RunFolder, store: Store, vault: Vault) -> None:
    """Each applies to the user's own files with `git apply`."""
    start, prefix = origin(store).tree, store.get("source")["prefix"]
    for member in store.population()[1:]:
        path = folder.make("population") / f"{member.candidate.id[:SHORT]}.diff"
        if not path.exists() or not path.stat().st_size:
            path.write_bytes(vault.patch(start, member.candidate.tree, prefix))


def write_views(folder: RunFolder) -> Path:
    """Returns the page."""
    with read_run(folder) as record:
        write_diffs(folder, record.store, record.vault)
        entries = (
            f"## {a.id} {record.outcome(a.outcome)}: {one_line(a.summary)}\n\n"
            f"{a.reason}\n\n{a.diagnosis}\n"
            for a in record.store.attempts()
        )
        analysis = folder.make("analysis")
        (analysis / "history.md").write_text(printable("\n".join(entries)), encoding="utf-8")
        (analysis / BREAKDOWN_VIEW).write_text(json.dumps(breakdown(record)))
        (analysis / PAGE).write_text(render_page(record), encoding="utf-8")
    return analysis / PAGE
