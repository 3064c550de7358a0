"""A run's state, and the values that a strategy or a fitness keeps beside it."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, Literal, TypeVar

from metaopt.objective import Objective
from metaopt.records import Candidate
from metaopt.text import scrub

T = TypeVar("T")
Status = Literal["running", "stopped", "finished"]


def _unchanged(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Key(Generic[T]):
    """The name and type of one stored value, for `Store.load` and `Store.save`.

    A value is stored as JSON. `decode` and `encode` convert any other type, and never see None.
    """

    name: str
    default: T
    decode: Callable[[Any], T] = _unchanged
    encode: Callable[[Any], object] = _unchanged


class Values:
    __slots__ = ("_conn", "_secrets")

    def __init__(self, conn: sqlite3.Connection, secrets: Set[str]) -> None:
        self._conn = conn
        self._secrets = secrets

    def load(self, key: Key[T]) -> T:
        row = self._conn.execute("SELECT value FROM facts WHERE key = ?", (key.name,)).fetchone()
        value = json.loads(row[0]) if row else None
        return key.default if value is None else key.decode(value)

    def save(self, key: Key[T], value: T) -> None:
        text = scrub(json.dumps(None if value is None else key.encode(value)), self._secrets)
        self._conn.execute("REPLACE INTO facts VALUES (?, ?)", (key.name, text))

    def dump(self) -> list[tuple[str, str]]:
        """Every value as it is stored, for another store's `restore`."""
        return list(map(tuple, self._conn.execute("SELECT key, value FROM facts")))

    def restore(self, dumped: Sequence[tuple[str, str]]) -> None:
        self._conn.executemany("REPLACE INTO facts VALUES (?, ?)", dumped)


@dataclass(frozen=True)
class BaselineSource:
    """Where the baseline's files came from."""

    description: str = ""
    repo: str | None = None  # the agent's folder
    beside: str | None = None  # the same folder, relative to the project's
    head: str | None = None  # the commit that it was at, when it is in a git repo
    prefix: str = ""  # the agent's folder, from the top of that git repo
    dirty: Sequence[str] = ()  # files that differed from `head`
    left_out: Sequence[Sequence[str]] = ()  # path and reason
    unchecked: Sequence[str] = ()  # files in the baseline that may hold held-out tasks


@dataclass(frozen=True)
class Finalist:
    """The candidate that the search chose for the final test, and why the search stopped."""

    id: str
    tree: str
    stop_reason: str


@dataclass(frozen=True)
class PairedResult:
    """A candidate against the baseline, in pairs on the test split."""

    tasks: int
    baseline: float  # pass rates, or mean scores
    best: float
    gain: Mapping[str, float]  # estimate, low and high
    verdict: str
    trial: str = ""
    audit: Mapping[str, Any] = field(default_factory=dict)  # the fitness's own checks, by name
    repeats: Sequence[str] = field(default_factory=list)  # further trials, each of every task
    saving: Mapping[str, float] | None = None  # like `gain`, as a share of the minimized cost
    # The numbers of must-pass `tasks`, and of those that are `broken` or were left `unchecked`.
    must_pass: Mapping[str, int] | None = None


@dataclass(frozen=True)
class Derived:
    """A candidate that was made by pruning another, or by dropping some of its edits."""

    id: str
    tree: str
    parent: str
    how: str
    val: float
    summary: str


@dataclass(frozen=True)
class Inherited:
    """How a run began from an earlier run's best."""

    run: str
    origin: Candidate  # the user's own files
    tip: Candidate  # those files with the earlier run's edits


class _Field(Generic[T]):
    """An attribute of RunState that reads and writes the database."""

    def __init__(self, key: Key[T]) -> None:
        self._key = key

    def __get__(self, state: RunState, _: type) -> T:
        return state.load(self._key)

    def __set__(self, state: RunState, value: T) -> None:
        state.save(self._key, value)


def _inherited(stored: Mapping[str, Any]) -> Inherited:
    return Inherited(stored["run"], Candidate(*stored["origin"]), Candidate(*stored["tip"]))


class RunState(Values):
    """What a run knows of itself. Assigning to an attribute stores it."""

    __slots__ = ()  # A misspelled name must not pass for a stored value.

    created = _Field[float | None](Key("created", None))
    baseline = _Field(Key("baseline", Candidate("", ""), Candidate._make))
    baseline_bytes = _Field[int | None](Key("baseline_bytes", None))
    source = _Field(Key("source", BaselineSource(), lambda s: BaselineSource(**s), asdict))
    inherited = _Field[Inherited | None](Key("inherited", None, _inherited, asdict))
    lessons = _Field[Sequence[str]](Key("lessons", ()))  # from the run that it began from
    # A digest of each part of the project that scores depend on.
    identity = _Field[Mapping[str, str]](Key("identity", {}))
    grading_version = _Field(Key("grading_version", 1))  # under which every stored score stands
    # The config stays JSON: its classes are slow to import, and may be stricter than they were.
    config = _Field[Mapping[str, Any]](Key("config", {}))
    objective = _Field(Key("objective", Objective(), lambda o: Objective(**o), asdict))
    limits = _Field[Mapping[str, float | None] | None](Key("limits", None))

    status = _Field[Status | None](Key("status", None))
    stop_reason = _Field[str | None](Key("stop_reason", None))
    error = _Field[str | None](Key("error", None))
    work_folder = _Field(Key("work", ""))
    unpriced = _Field[Sequence[str]](Key("unpriced", ()))  # roles whose model has no known price
    mislabelled = _Field[Mapping[str, str]](Key("mislabelled", {}))  # train tasks, with why
    not_repeatable = _Field(Key("not_repeatable", False))  # shown, whatever the config declares

    finalist = _Field[Finalist | None](Key("finalist", None, lambda f: Finalist(**f), asdict))
    result = _Field[PairedResult | None](Key("result", None, lambda r: PairedResult(**r), asdict))
    tested = _Field[Sequence[str]](Key("tested", ()))  # the tree of each look at the test split
    looks_elsewhere = _Field(Key("looks_elsewhere", 0))  # by other runs, before its latest
    # The latest stack of kept edits, whether or not a gate has judged it since.
    kept_stack = _Field[Candidate | None](Key("kept_stack", None, Candidate._make))
    # Results for other candidates than the finalist, by tree.
    comparisons = _Field[Mapping[str, PairedResult]](
        Key(
            "comparisons",
            {},
            lambda stored: {tree: PairedResult(**result) for tree, result in stored.items()},
            lambda results: {tree: asdict(result) for tree, result in results.items()},
        )
    )
    # Trees that were seen to break a must-pass task when they were scored outside the search.
    breakers = _Field[Sequence[str]](Key("breakers", ()))
    derived = _Field[Sequence[Derived]](
        Key(
            "derived",
            (),
            lambda stored: [Derived(parent=entry.pop("from"), **entry) for entry in stored],
            lambda made: [{"from": entry.pop("parent"), **entry} for entry in map(asdict, made)],
        )
    )
    # The rollouts and dollars that `eval` and `prune` added.
    spent_afterwards = _Field[Mapping[str, float] | None](Key("spent_afterwards", None))

    @property
    def has_begun(self) -> bool:
        return bool(self.baseline.id)

    @property
    def origin(self) -> Candidate:
        """The user's own files: the baseline, unless the run began from an earlier run's best."""
        return self.inherited.origin if self.inherited else self.baseline

    @property
    def reference(self) -> str:
        """The tree under which the baseline's rollouts on its own model are recorded."""
        return self.objective.reference(self.baseline.tree)

    @property
    def looks(self) -> int:
        """The number of this run's latest look at its test tasks, among those of all runs."""
        return len(self.tested) + self.looks_elsewhere
