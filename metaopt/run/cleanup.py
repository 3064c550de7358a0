"""Frees the disk that traces take. Candidates, scores, answers and diagnoses all stay."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from typing import NamedTuple

from metaopt.errors import MetaoptError
from metaopt.records import rollout_scope
from metaopt.report.record import NotBegun, read_run
from metaopt.store import RunFolder, Store, list_runs

# The traces of the best candidate stay, since they explain what still fails.
OLD_CALLS = "request IS NOT NULL AND instr(scope, :best_scope) = 0"
OLD_LOGS = "log != '' AND tree != :best"
# Left by a gc that was stopped, or that ran out of room, before it had shrunk the file.
UNUSED = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"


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
            tree = record.best.tree
            best = {"best": tree, "best_scope": rollout_scope(tree, "", "").removesuffix(":")}
            calls, held = record.store.conn.execute(
                "SELECT count(*), total(length(request) + ifnull(length(response), 0))"
                f" + (SELECT total(length(log)) FROM rollouts WHERE {OLD_LOGS}) + ({UNUSED})"
                f" FROM calls WHERE {OLD_CALLS}",
                best,
            ).fetchone()
    except NotBegun:
        return Freed(folder.name, skipped="it has not begun")
    if dry_run or not held:
        return Freed(folder.name, int(held), calls)
    before = _bytes_on_disk(folder)
    try:
        _delete(folder, best)
    except sqlite3.OperationalError as error:
        raise MetaoptError(
            f"{folder.database}: {error}. To shrink it takes room for two copies of what stays."
            " Free that much, and run `metaopt gc` again."
        ) from None
    return Freed(folder.name, max(before - _bytes_on_disk(folder), 0), calls)


def _delete(folder: RunFolder, best: dict[str, str]) -> None:
    with folder.locked(), closing(Store(folder.database)) as store:
        run = store.conn.execute
        run("PRAGMA secure_delete = OFF")  # it would first log as many bytes again, as zeros
        run(f"UPDATE calls SET request = NULL, response = NULL WHERE {OLD_CALLS}", best)
        run(f"UPDATE rollouts SET log = '' WHERE {OLD_LOGS}", best)
        run("VACUUM")
        run("PRAGMA wal_checkpoint(TRUNCATE)")


def _bytes_on_disk(folder: RunFolder) -> int:
    return sum(file.stat().st_size for file in folder.path.glob(f"{folder.database.name}*"))
