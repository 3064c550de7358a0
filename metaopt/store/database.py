"""A run's SQLite database. One process writes; any number may read meanwhile."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from metaopt.errors import InputError
from metaopt.objective import COST_FIELDS, Cost
from metaopt.records import (
    SPLITS,
    Attempt,
    Candidate,
    Member,
    Outcome,
    ReasonCode,
    Rollout,
    Spent,
    Split,
    Splits,
    Task,
    question_of,
)
from metaopt.store.calls import CallLog
from metaopt.store.migrations import FORMAT, migrate
from metaopt.store.state import Key, RunState
from metaopt.store.traces import Traces
from metaopt.text import scrub

T = TypeVar("T")

ROLLOUT_TEXT = ("tree", "task", "split", "trial", "feedback", "log")
ROLLOUT_FLAGS = ("passed", "graded", "crashed", "score_only")
ROLLOUT_NUMBERS = ("score", "seconds", "calls", "dollars", "tokens", "agent_seconds")
ROLLOUT_JSON = ("answers", "details")
ATTEMPT_TEXT = ("kind", "reason", "summary", "diagnosis")
ATTEMPT_NUMBERS = ("id", "val", "parent_val", "measured")
ATTEMPT_ENUMS = ("outcome", "reason_code")
ATTEMPT_JSON = ("shown", "fixed", "broke", "parts")


class Usage(NamedTuple):
    """The means over some rollouts; None where there are no rollouts."""

    calls: float | None
    dollars: float | None
    seconds: float | None  # before grading


class AttemptText(NamedTuple):
    """The parts of an attempt that a list of all attempts shows."""

    id: int
    parent: str
    mutant: str | None
    outcome: str
    val: float | None
    summary: str
    reason: str
    diagnosis: str


class Store:
    def __init__(self, path: Path, read_only: bool = False) -> None:
        self.secrets: set[str] = set()  # redacted from everything that is written
        try:
            _bring_up_to_date(path)
            address = path.absolute().as_uri() + ("?mode=ro" if read_only else "")
            # In a notebook, the thread that opens a store waits while another scores with it.
            self._conn = sqlite3.connect(
                address, uri=True, isolation_level=None, timeout=30, check_same_thread=False
            )
            self._conn.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path}: {error}") from None
        self._conn.row_factory = sqlite3.Row
        self.calls = CallLog(self._conn, self.secrets)
        self.traces = Traces(self._conn)
        self.state = RunState(self._conn, self.secrets)

    def close(self) -> None:
        self._conn.close()

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """A transaction. Never await inside it: every coroutine shares the one connection."""
        if self._conn.in_transaction:
            yield
            return
        self._conn.execute("BEGIN IMMEDIATE")
        with self._conn:
            yield

    def freeze(self) -> None:
        """Makes later reads see one moment, whatever a live run writes meanwhile."""
        self._conn.execute("BEGIN")

    def load(self, key: Key[T]) -> T:
        return self.state.load(key)

    def save(self, key: Key[T], value: T) -> None:
        self.state.save(key, value)

    def spent(self) -> Spent:
        return Spent(*self._conn.execute("SELECT * FROM spent").fetchone())

    def save_clock(self, seconds: float) -> None:
        self._conn.execute("UPDATE spent SET seconds = ?", (seconds,))

    def flush(self) -> None:
        """Puts everything so far on the disk."""
        self._conn.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def edit_is_paid(self, key: str) -> bool:
        return bool(self._conn.execute("SELECT 1 FROM edits WHERE key = ?", (key,)).fetchone())

    def pay_edit(self, key: str, fee: float) -> None:
        self._insert("INSERT", "edits", {"key": key, "fee": fee})

    def charge_edit(self, key: str, dollars: float) -> None:
        """Add to an edit's fee what the editor itself says that it cost."""
        with self.atomic():
            self._conn.execute("UPDATE edits SET fee = fee + ? WHERE key = ?", (dollars, key))
            self.charge(dollars)

    def charge_rollout(self, fee: float) -> None:
        """Count a rollout that is of no task, and so is not recorded."""
        sql = "UPDATE spent SET rollouts = rollouts + 1, dollars = dollars + ?"
        self._conn.execute(sql, (fee,))

    def charge(self, dollars: float) -> None:
        """Add dollars that no recorded call accounts for."""
        self._conn.execute("UPDATE spent SET dollars = dollars + ?", (dollars,))

    def refund_rollouts(self, count: int) -> None:
        """Take rollouts that an outage spoiled off the count. Their dollars stay spent."""
        self._conn.execute("UPDATE spent SET rollouts = rollouts - ?", (count,))

    def withdraw_rollout(self, rollout: Rollout) -> None:
        """Delete its score, if it has one, and its replies, so that a rerun asks afresh."""
        sql = "DELETE FROM rollouts WHERE tree = ? AND split = ? AND task = ? AND trial = ?"
        key = rollout.tree, rollout.split, rollout.task, rollout.trial
        self.refund_rollouts(self._conn.execute(sql, key).rowcount)
        self._conn.executemany(
            "UPDATE calls SET request = NULL, response = NULL WHERE scope = ?",
            [(whose + rollout.scope,) for whose in ("", "grade:", "service:")],
        )

    def edit_dollars(self, attempt: int) -> float:
        """What one round cost: its fee, and the calls of its analyzer and its editor."""
        fee = self._conn.execute("SELECT total(fee) FROM edits WHERE key = ?", (str(attempt),))
        scopes = (f"{role}:{attempt}" for role in ("analyzer", "editor", "editor-schema"))
        return float(fee.fetchone()[0]) + self.calls.dollars(*scopes)

    def save_tasks(self, splits: Splits) -> None:
        rows = (
            (t.id, split, json.dumps(t.input), json.dumps(t.expected), t.group, json.dumps(t.extra))
            for split, tasks in zip(SPLITS, splits, strict=True)
            for t in tasks
        )
        self._conn.executemany("INSERT INTO tasks VALUES (?,?,?,?,?,?)", rows)

    def task(self, task_id: str) -> Task:
        row = self._conn.execute("SELECT * FROM tasks WHERE id = ?", (task_id,)).fetchone()
        if not row:
            raise KeyError(task_id)
        values = {name: json.loads(row[name]) for name in ("input", "expected", "extra")}
        return Task(row["id"], group=row["group"], split=row["split"], **values)

    def count_tasks(self) -> dict[Split, int]:
        counts = self._conn.execute("SELECT split, count(*) FROM tasks GROUP BY split")
        return dict.fromkeys(SPLITS, 0) | dict(counts)

    def count_groups(self, split: Split) -> int:
        """A task with no group is one of its own."""
        sql = 'SELECT count(DISTINCT "group") + total("group" IS NULL) FROM tasks WHERE split = ?'
        return int(self._conn.execute(sql, (split,)).fetchone()[0])

    def task_inputs(self) -> Iterator[tuple[Split, Any]]:
        """Each task's `question`."""
        for split, given, extra in self._conn.execute("SELECT split, input, extra FROM tasks"):
            yield split, question_of(json.loads(given), json.loads(extra))

    def save_rollout(self, rollout: Rollout, fee: float) -> None:
        plain = (*ROLLOUT_TEXT, *ROLLOUT_FLAGS, *ROLLOUT_NUMBERS)
        row = {name: getattr(rollout, name) for name in plain}
        row |= {name: self._json(getattr(rollout, name)) for name in ROLLOUT_JSON}
        self._insert("REPLACE", "rollouts", {**row, "fee": fee})

    def replace_grade(self, rollout: Rollout) -> None:
        """Records a stored rollout's new grade, which does not count as another rollout."""
        marks = (rollout.passed, rollout.score, rollout.graded, rollout.feedback)
        name = (rollout.tree, rollout.split, rollout.task, rollout.trial)
        self._conn.execute(
            "UPDATE rollouts SET passed = ?, score = ?, graded = ?, feedback = ?, details = ?"
            " WHERE tree = ? AND split = ? AND task = ? AND trial = ?",
            (*marks, self._json(rollout.details), *name),
        )

    def rollout(self, tree: str, split: Split, task: str, trial: str) -> Rollout | None:
        sql = "SELECT * FROM rollouts WHERE tree = ? AND split = ? AND task = ? AND trial = ?"
        row = self._conn.execute(sql, (tree, split, task, trial)).fetchone()
        return _rollout(row) if row else None

    def rollouts(
        self,
        *,
        tree: str | None = None,
        split: Split | None = None,
        task: str | None = None,
        passed: bool | None = None,
        graded: bool | None = None,
        crashed: bool | None = None,
        latest_per_task: bool = False,
        limit: int = -1,
    ) -> Iterator[Rollout]:
        """The rollouts that match every filter given."""
        where, values = _where(
            tree=tree, split=split, task=task, passed=passed, graded=graded, crashed=crashed
        )
        if latest_per_task:
            latest = f"SELECT max(rowid) FROM rollouts WHERE {where} GROUP BY task LIMIT ?"
            sql = f"SELECT * FROM rollouts WHERE rowid IN ({latest}) ORDER BY task"
        else:
            sql = f"SELECT * FROM rollouts WHERE {where} LIMIT ?"
        return map(_rollout, self._conn.execute(sql, [*values, limit]))

    def forget_crashed_rollouts(self) -> None:
        """Deletes them, so that they run again when next asked for. What they cost stays spent."""
        self._conn.execute("DELETE FROM rollouts WHERE crashed")

    def forget_ungraded_rollouts(self) -> None:
        """Deletes them. A judge's bad replies must not be replayed, or they would fail again."""
        scopes = [rollout.scope for rollout in self.rollouts(graded=False)]
        self.calls.stop_replaying(
            f"{by}:{scope}" for scope in scopes for by in ("grade", "service")
        )
        self._conn.execute("DELETE FROM rollouts WHERE NOT graded")

    def qualities(self, tree: str, split: Split) -> dict[tuple[str, str], float]:
        """Each graded rollout's, as the objective counts it: by task and trial, earliest first."""
        rows = self._conn.execute(
            f"SELECT task, trial, {self._quality} FROM rollouts"
            " WHERE tree = ? AND split = ? AND graded ORDER BY rowid",
            (tree, split),
        )
        return {(task, trial): quality for task, trial, quality in rows}

    def grades(self, split: Split, tree: str | None = None) -> Iterator[Rollout]:
        """The graded rollouts without their texts, which is far quicker, the earliest first."""
        where, values = _where(tree=tree, split=split, graded=True)
        sql = f"SELECT tree, task, trial, passed, score FROM rollouts WHERE {where} ORDER BY rowid"
        for of, task, trial, passed, score in self._conn.execute(sql, values):
            yield Rollout(of, task, split, trial, bool(passed), score)

    def tasks_run(self, tree: str, split: Split, limit: int) -> list[str]:
        sql = "SELECT DISTINCT task FROM rollouts WHERE tree = ? AND split = ? LIMIT ?"
        return [task for (task,) in self._conn.execute(sql, (tree, split, limit))]

    def usage(self, tree: str, split: Split) -> Usage:
        means = "SELECT avg(calls), avg(dollars), avg(agent_seconds) FROM rollouts"
        row = self._conn.execute(f"{means} WHERE tree = ? AND split = ?", (tree, split)).fetchone()
        return Usage(*row)

    def mean_model_dollars(self, tree: str, split: Split) -> float:
        """What a rollout's model calls cost, without its declared fee."""
        sql = "SELECT ifnull(avg(dollars - fee), 0) FROM rollouts WHERE tree = ? AND split = ?"
        return float(self._conn.execute(sql, (tree, split)).fetchone()[0])

    def mean_quality(self, tree: str, split: Split) -> float:
        return self._mean(self._quality, tree, split)

    def mean_score(self, tree: str, split: Split) -> float:
        return self._mean("score", tree, split)

    def mean_cost(self, tree: str, split: Split, unit: Cost) -> float:
        """A crash is no saving, so it costs at least what the baseline does on its task."""
        cost = COST_FIELDS[unit]
        usual = (
            f"SELECT ifnull(avg({cost}), 0) FROM rollouts AS other WHERE other.tree = ?"
            " AND other.split = rollouts.split AND other.task = rollouts.task AND other.graded"
        )
        charged = f"CASE WHEN crashed THEN max({cost}, ({usual})) ELSE {cost} END"
        return self._mean(charged, tree, split, self.state.reference)

    def _mean(self, column: str, tree: str, split: Split, *of_column: str) -> float:
        """Every task weighs the same, however often it was run."""
        mean: float | None = self._conn.execute(
            f"SELECT avg(own) FROM (SELECT avg({column}) AS own FROM rollouts"
            " WHERE tree = ? AND split = ? AND graded GROUP BY task)",
            (*of_column, tree, split),
        ).fetchone()[0]
        return mean or 0.0

    @property
    def _quality(self) -> str:
        """The column that `Objective.quality` reads."""
        return "score" if self.state.objective.maximize == "score" else "passed"

    def count_rollouts(self, tree: str, split: Split) -> int:
        sql = "SELECT count(*) FROM rollouts WHERE tree = ? AND split = ? AND graded"
        return int(self._conn.execute(sql, (tree, split)).fetchone()[0])

    def new_attempt(self, parent: Candidate) -> Attempt:
        attempt = Attempt(self.count_attempts() + 1, parent)
        self.save_attempt(attempt)
        return attempt

    def count_attempts(self) -> int:
        return int(self._conn.execute("SELECT ifnull(max(id), 0) FROM attempts").fetchone()[0])

    def count_dropped_since_a_gain(self) -> int:
        """The commits that were dropped, of those after the latest that was kept."""
        sql = """SELECT count(*) FROM attempts WHERE outcome = 'dropped'
            AND id > (SELECT ifnull(max(id), 0) FROM attempts WHERE outcome = 'kept')"""
        return int(self._conn.execute(sql).fetchone()[0])

    def count_outcomes(self) -> Counter[Outcome]:
        rows = self._conn.execute("SELECT outcome, count(*) FROM attempts GROUP BY outcome")
        return Counter({Outcome(outcome): number for outcome, number in rows})

    def save_attempt(self, attempt: Attempt) -> None:
        mutant, tree = attempt.mutant or (None, None)
        row = {name: getattr(attempt, name) for name in (*ATTEMPT_NUMBERS, *ATTEMPT_ENUMS)}
        row |= {name: scrub(getattr(attempt, name), self.secrets) for name in ATTEMPT_TEXT}
        row |= {name: json.dumps(getattr(attempt, name)) for name in ATTEMPT_JSON}
        row |= {"parent": attempt.parent.id, "parent_tree": attempt.parent.tree}
        self._insert("REPLACE", "attempts", {**row, "mutant": mutant, "tree": tree})

    def attempt(self, attempt_id: int) -> Attempt:
        return self.attempts(number=attempt_id)[0]

    def attempts(
        self,
        *,
        number: int | None = None,
        tree: str | None = None,
        kind: str | None = None,
        except_kind: str | None = None,
        outcome: Outcome | Collection[Outcome] | None = None,
        reason_code: ReasonCode | None = None,
        last: int = -1,
    ) -> list[Attempt]:
        """The attempts that match every filter given, oldest first; `last` keeps the newest."""
        where, values = _where(
            id=number, tree=tree, kind=kind, outcome=outcome, reason_code=reason_code
        )
        sql = f"SELECT * FROM attempts WHERE {where} AND kind IS NOT ? ORDER BY id DESC LIMIT ?"
        return [_attempt(row) for row in self._conn.execute(sql, [*values, except_kind, last])][
            ::-1
        ]

    def history(self) -> Iterator[AttemptText]:
        """Every attempt, oldest first. It streams, and is far quicker than `attempts`."""
        sql = f"SELECT {', '.join(AttemptText._fields)} FROM attempts ORDER BY id"
        return map(AttemptText._make, self._conn.execute(sql))

    def save_member(self, member: Member) -> None:
        self._conn.execute(
            "INSERT INTO population VALUES (?,?,?,?,?,?)"
            " ON CONFLICT (id) DO UPDATE SET val = excluded.val, saving = excluded.saving",
            (
                *member.candidate,
                member.attempt,
                member.val,
                json.dumps(member.spent),
                member.saving,
            ),
        )

    def delete_member(self, member: Member) -> None:
        self._conn.execute("DELETE FROM population WHERE id = ?", (member.candidate.id,))

    def population(self) -> list[Member]:
        """The members in the order in which they joined, the baseline first."""
        return [
            Member(Candidate(commit, tree), attempt, val, Spent(*json.loads(spent)), saving)
            for commit, tree, attempt, val, spent, saving in self._conn.execute(
                "SELECT * FROM population ORDER BY rowid"
            )
        ]

    def beaten(self) -> set[str]:
        """The commits that lost a gate to a mutant of theirs."""
        rows = self._conn.execute("SELECT parent FROM attempts WHERE outcome = 'accepted'")
        return {parent for (parent,) in rows}

    def _json(self, value: object) -> str:
        return scrub(json.dumps(value), self.secrets)

    def _insert(self, verb: str, table: str, row: Mapping[str, object]) -> None:
        marks = ",".join("?" * len(row))
        self._conn.execute(
            f"{verb} INTO {table} ({','.join(row)}) VALUES ({marks})", [*row.values()]
        )


def _where(**filters: object) -> tuple[str, list[object]]:
    """The SQL condition that each column equals its value, or one of them. None matches all."""
    conditions, values = ["1"], list[object]()
    for column, value in filters.items():
        if value is not None:
            allowed = value if isinstance(value, (set, frozenset, list, tuple)) else [value]
            conditions.append(f"{column} IN ({','.join('?' * len(allowed))})")
            values += allowed
    return " AND ".join(conditions), values


def _rollout(row: sqlite3.Row) -> Rollout:
    fields = {name: row[name] for name in (*ROLLOUT_TEXT, *ROLLOUT_NUMBERS)}
    fields |= {name: bool(row[name]) for name in ROLLOUT_FLAGS}
    return Rollout(**fields, **{name: json.loads(row[name]) for name in ROLLOUT_JSON})


def _bring_up_to_date(path: Path) -> None:
    with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as conn:
        if (found := conn.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise InputError(f"{path} was written by a newer metaopt. Upgrade to open it.")
        if found < FORMAT:
            migrate(conn)


@lru_cache(maxsize=512)  # each edit reads the same recent history again
def _attempt(row: sqlite3.Row) -> Attempt:
    lists: dict[str, Any] = {name: tuple(json.loads(row[name])) for name in ATTEMPT_JSON}
    return Attempt(
        parent=Candidate(row["parent"], row["parent_tree"]),
        mutant=Candidate(row["mutant"], row["tree"]) if row["mutant"] else None,
        outcome=Outcome(row["outcome"]),
        reason_code=row["reason_code"] and ReasonCode(row["reason_code"]),
        **{name: row[name] for name in (*ATTEMPT_NUMBERS, *ATTEMPT_TEXT)},
        **lists,
    )
