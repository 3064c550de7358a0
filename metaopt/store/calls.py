"""The record of model calls: traces to read, and replies that need not be bought twice."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

from isal import isal_zlib

from metaopt.text import scrub


class CallKey(NamedTuple):
    scope: str  # whose call it is
    key: str  # which of that scope's calls
    shared_key: str | None  # set when other scopes may reuse the reply
    role: str
    endpoint: str


class Bill(NamedTuple):
    dollars: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0


class Answer(NamedTuple):
    response: dict[str, Any]
    list_dollars: float  # its price, whether or not this caller paid it


class Call(NamedTuple):
    role: str
    endpoint: str
    request: dict[str, Any]
    response: dict[str, Any]
    dollars: float
    seconds: float


class CallLog:
    def __init__(self, conn: sqlite3.Connection, secrets: Set[str]) -> None:
        self._conn = conn
        self._secrets = secrets

    def begin(self, key: CallKey, likely_dollars: float) -> int:
        """Charged up front: if the process dies now, the provider still bills the call."""
        sql = "INSERT INTO calls (scope, key, shared_key, role, endpoint, dollars) VALUES "
        return self._conn.execute(sql + "(?,?,?,?,?,?)", (*key, likely_dollars)).lastrowid or 0

    def finish(
        self,
        call: int,
        request: Mapping[str, Any] | str,
        answer: Answer | None,
        bill: Bill,
        seconds: float,
    ) -> None:
        """The request may be given as its JSON text."""
        bodies = self._pack(request), self._pack(answer.response) if answer else None
        # A paid reply must survive a power cut; for the rest, the next checkpoint will do.
        if bill.dollars:
            self._conn.execute("PRAGMA synchronous = FULL")
        self._conn.execute(
            "UPDATE calls SET finished = 1, dollars = ?, input_tokens = ?, output_tokens = ?,"
            " list_dollars = ?, seconds = ?, request = ?, response = ? WHERE id = ?",
            (*bill, answer.list_dollars if answer else 0, seconds, *bodies, call),
        )
        if bill.dollars:
            self._conn.execute("PRAGMA synchronous = NORMAL")

    def charge(self, calls: Iterable[int], dollars: float) -> None:
        """Sets what each of these calls, whose replies never came, is taken to have cost."""
        sql = "UPDATE calls SET dollars = ? WHERE id = ?"
        self._conn.executemany(sql, [(dollars, call) for call in calls])

    def refund(self, call: int) -> None:
        """The provider answered with an error, which it does not bill."""
        self._conn.execute("UPDATE calls SET dollars = 0 WHERE id = ?", (call,))
        self._conn.execute("DELETE FROM calls WHERE id = ?", (call,))

    def stop_replaying(self, scopes: Iterable[str]) -> None:
        """Their calls will be made afresh. The old ones stay in the trace, and stay spent."""
        for scope in scopes:
            self._conn.execute(
                "UPDATE calls SET shared_key = NULL"
                " WHERE shared_key IN (SELECT shared_key FROM calls WHERE scope = ?)",
                (scope,),
            )
            self._conn.execute("UPDATE calls SET key = 'old ' || id WHERE scope = ?", (scope,))

    def replay(self, key: CallKey) -> Answer | None:
        return self._answer("scope = ? AND key = ?", key.scope, key.key)

    def shared(self, shared_key: str) -> Answer | None:
        return self._answer("shared_key = ?", shared_key)

    def trace(self, scope: str) -> list[Call]:
        rows = self._conn.execute(
            "SELECT role, endpoint, request, response, list_dollars, seconds FROM calls"
            " WHERE scope = ? AND response IS NOT NULL ORDER BY id",
            (scope,),
        )
        return [Call(r[0], r[1], _unpack(r[2]), _unpack(r[3]), r[4], r[5]) for r in rows]

    def dollars(self, *scopes: str) -> float:
        """What was paid for the calls of these scopes."""
        sql = f"SELECT total(dollars) FROM calls WHERE scope IN ({','.join('?' * len(scopes))})"
        return float(self._conn.execute(sql, scopes).fetchone()[0])

    def dollars_by_scope(self) -> dict[str, float]:
        return dict(self._conn.execute("SELECT scope, total(dollars) FROM calls GROUP BY scope"))

    def _answer(self, where: str, *values: str) -> Answer | None:
        sql = f"SELECT response, list_dollars FROM calls WHERE {where} AND response IS NOT NULL"
        row = self._conn.execute(sql + " LIMIT 1", values).fetchone()
        return Answer(_unpack(row[0]), row[1]) if row else None

    def _pack(self, body: Mapping[str, Any] | str) -> bytes:
        text = body if isinstance(body, str) else json.dumps(body)
        return isal_zlib.compress(scrub(text, self._secrets).encode(), 1)  # zlib's format, faster


def _unpack(blob: bytes) -> dict[str, Any]:
    body: dict[str, Any] = json.loads(isal_zlib.decompress(blob))
    return body
