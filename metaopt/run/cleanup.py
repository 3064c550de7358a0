"""Frees the disk that traces take. Candidates, scores, answers and diagnoses all stay."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from typing import NamedTuple

from metaopt.errors import MetaoptError
from metaopt.report.model.record import NotBegun, read_run
from metaopt.store import RunFolder, Store, list_runs


class Freed(NamedTuple):
    run: str
    bytes: int = 0
    calls: int = 0
    skipped: str | None = None


def free_traces(folder: RunFolder, dry_run: bool) -> Freed:
    try:
        with read_run(folder) as record:
            if record.status == "running":
                return Freed(folder.name, skipped="it is running")
            if record.status != "finished" and folder == list_runs(folder.root)[-1]:
                return Freed(folder.name, skipped="it needs its traces to carry on")
            best = record.best.tree  # Its traces stay, since they explain what still fails.
            calls, held = record.store.traces.size(best)
    except NotBegun:
        return Freed(folder.name, skipped="it has not begun")
    if dry_run or not held:
        return Freed(folder.name, held, calls)
    before = _bytes_on_disk(folder)
    try:
        with folder.locked(), closing(Store(folder.database)) as store:
            store.traces.delete(best)
    except sqlite3.OperationalError as error:
        raise MetaoptError(
            f"{folder.database}: {error}. To shrink it takes room for two copies of what stays."
            " Free that much, and run `metaopt gc` again."
        ) from None
    return Freed(folder.name, max(before - _bytes_on_disk(folder), 0), calls)


def _bytes_on_disk(folder: RunFolder) -> int:
    return sum(file.stat().st_size for file in folder.path.glob(f"{folder.database.name}*"))
