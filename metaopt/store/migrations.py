"""The database's format. A released migration never changes: add the next to MIGRATIONS."""

from __future__ import annotations

import sqlite3
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlite_utils import Database


def migrate(conn: sqlite3.Connection) -> None:
    from sqlite_utils import Database, Migrations  # slow to import, and reading needs none of it

    migrations = Migrations("metaopt")
    for migration in MIGRATIONS:
        migrations()(migration)
    db = Database(conn, execute_plugins=False)
    db.enable_wal()
    # The write lock comes first, so that of several readers one migrates and the others wait.
    conn.execute("BEGIN IMMEDIATE")
    with conn:
        migrations.apply(db)
        conn.execute(f"PRAGMA user_version = {FORMAT}")


def m001_first_tables(db: Database) -> None:
    for statement in (
        "CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE tasks (
            id TEXT PRIMARY KEY, split TEXT NOT NULL, input TEXT NOT NULL, expected TEXT NOT NULL,
            "group" TEXT, extra TEXT NOT NULL)""",
        """CREATE TABLE attempts (
            id INTEGER PRIMARY KEY, parent TEXT NOT NULL, parent_tree TEXT NOT NULL,
            mutant TEXT, tree TEXT, kind TEXT, outcome TEXT, reason TEXT, summary TEXT,
            shown TEXT, fixed TEXT, broke TEXT, parts TEXT, val REAL, parent_val REAL,
            diagnosis TEXT)""",
        "CREATE INDEX attempts_by_tree ON attempts (tree)",
        "CREATE INDEX attempts_by_outcome ON attempts (outcome)",
        """CREATE TABLE population (
            id TEXT PRIMARY KEY, tree TEXT NOT NULL, attempt INTEGER, val REAL NOT NULL,
            spent TEXT NOT NULL)""",
        """CREATE TABLE rollouts (
            tree TEXT NOT NULL, task TEXT NOT NULL, split TEXT NOT NULL, trial TEXT NOT NULL,
            passed INTEGER NOT NULL, score REAL NOT NULL, graded INTEGER NOT NULL,
            crashed INTEGER NOT NULL, seconds REAL, calls INTEGER, dollars REAL, fee REAL,
            feedback TEXT, details TEXT, answers TEXT, log TEXT,
            UNIQUE (tree, split, task, trial))""",
        """CREATE TABLE calls (
            id INTEGER PRIMARY KEY, scope TEXT NOT NULL, key TEXT NOT NULL, shared_key TEXT,
            role TEXT NOT NULL, endpoint TEXT NOT NULL, finished INTEGER NOT NULL DEFAULT 0,
            dollars REAL NOT NULL, list_dollars REAL NOT NULL DEFAULT 0,
            input_tokens INTEGER NOT NULL DEFAULT 0, output_tokens INTEGER NOT NULL DEFAULT 0,
            seconds REAL, request BLOB, response BLOB)""",
        "CREATE INDEX calls_by_scope ON calls (scope, key)",
        "CREATE INDEX calls_by_shared_key ON calls (shared_key) WHERE shared_key IS NOT NULL",
        # Triggers keep the totals, so they are exact after a crash and cost nothing to read.
        """CREATE TABLE spent (
            rollouts INTEGER, edits INTEGER, dollars REAL, seconds REAL, calls INTEGER,
            input_tokens INTEGER, output_tokens INTEGER)""",
        "INSERT INTO spent VALUES (0, 0, 0, 0, 0, 0, 0)",
        """CREATE TRIGGER rollout_paid AFTER INSERT ON rollouts BEGIN
            UPDATE spent SET rollouts = rollouts + 1, dollars = dollars + new.fee; END""",
        "CREATE TABLE edits (key TEXT PRIMARY KEY, fee REAL NOT NULL)",
        """CREATE TRIGGER edit_paid AFTER INSERT ON edits BEGIN
            UPDATE spent SET edits = edits + 1, dollars = dollars + new.fee; END""",
        """CREATE TRIGGER call_sent AFTER INSERT ON calls BEGIN
            UPDATE spent SET dollars = dollars + new.dollars; END""",
        """CREATE TRIGGER call_settled AFTER UPDATE OF dollars ON calls BEGIN
            UPDATE spent SET dollars = dollars + new.dollars - old.dollars,
                calls = calls + (new.input_tokens + new.output_tokens > 0),
                input_tokens = input_tokens + new.input_tokens,
                output_tokens = output_tokens + new.output_tokens; END""",
    ):
        db.execute(statement)


def m002_reason_codes(db: Database) -> None:
    """Format 1 told these reasons apart by their wording."""
    db.table("attempts").add_column("reason_code", str)
    for code, pattern in (
        ("editor_failed", "The editor failed*"),
        ("never_run", "It was dropped before it was ever run."),
    ):
        db.execute("UPDATE attempts SET reason_code = ? WHERE reason GLOB ?", [code, pattern])
    _add_objectives(db)


def _add_objectives(db: Database) -> None:
    """Format 1 counted no rollout's tokens, and did not time the agent apart from its grader."""
    for table, column in (
        ("rollouts", "tokens INTEGER NOT NULL DEFAULT 0"),
        ("rollouts", "agent_seconds REAL"),
        ("rollouts", "score_only INTEGER NOT NULL DEFAULT 0"),
        ("attempts", "measured REAL"),
        ("population", "saving REAL"),
    ):
        db.execute(f"ALTER TABLE {table} ADD COLUMN {column}")
    db.execute("UPDATE rollouts SET agent_seconds = seconds")


MIGRATIONS = (m001_first_tables, m002_reason_codes)
FORMAT = len(MIGRATIONS)
