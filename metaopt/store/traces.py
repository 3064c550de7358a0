"""Deletes the bodies of calls and the agents' logs and diffs: most of a run's disk."""

from __future__ import annotations

import sqlite3
from typing import NamedTuple

from metaopt.records import WORKSPACE, rollout_scope

OTHER_CALLS = "request IS NOT NULL AND instr(scope, :kept_scope) = 0"
OTHER_LOGS = "log != '' AND tree != :kept"
OTHER_WORKSPACES = f"instr(details, '\"{WORKSPACE}\"') AND tree != :kept"
WITHOUT_WORKSPACE = f"json_remove(details, '$.{WORKSPACE}')"
# Left by a deletion that was stopped, or that ran out of room, before it had shrunk the file.
UNUSED = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"


class TraceSize(NamedTuple):
    calls: int
    bytes: int


class Traces:
    """Each method covers the traces of every tree but `kept_tree`."""

    def __init__(self, conn: sqlite3.Connection) -> None:
        self._conn = conn

    def size(self, kept_tree: str) -> TraceSize:
        calls, held = self._conn.execute(
            "SELECT count(*), total(length(request) + ifnull(length(response), 0))"
            f" + (SELECT total(length(log)) FROM rollouts WHERE {OTHER_LOGS}) + ({UNUSED})"
            f" + (SELECT total(length(json_extract(details, '$.{WORKSPACE}'))) FROM rollouts"
            f" WHERE {OTHER_WORKSPACES})"
            f" FROM calls WHERE {OTHER_CALLS}",
            _kept(kept_tree),
        ).fetchone()
        return TraceSize(calls, int(held))

    def delete(self, kept_tree: str) -> None:
        execute, kept = self._conn.execute, _kept(kept_tree)
        execute("PRAGMA secure_delete = OFF")  # It would first log as many bytes again, as zeros.
        execute(f"UPDATE calls SET request = NULL, response = NULL WHERE {OTHER_CALLS}", kept)
        execute(f"UPDATE rollouts SET log = '' WHERE {OTHER_LOGS}", kept)
        execute(f"UPDATE rollouts SET details = {WITHOUT_WORKSPACE} WHERE {OTHER_WORKSPACES}", kept)
        execute("VACUUM")
        execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _kept(tree: str) -> dict[str, str]:
    return {"kept": tree, "kept_scope": rollout_scope(tree, "", "").removesuffix(":")}
