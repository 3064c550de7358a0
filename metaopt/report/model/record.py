"""One run, opened for reading, and the names by which its candidates are known."""

from __future__ import annotations

import fcntl
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from metaopt.errors import InputError
from metaopt.git import CandidateRepo
from metaopt.records import Attempt, Candidate, Member, Outcome, ReasonCode, best_of
from metaopt.report.model.commands import command
from metaopt.report.model.pairs import pair_figures, tested_pairs
from metaopt.report.model.shortcuts import shortcuts
from metaopt.store import RunFolder, Store, find_run
from metaopt.store.state import Derived, PairedResult

NAME = re.compile(r"(?P<name>[^~]+)(?P<back>~\d{0,6})?")
ATTEMPT_NUMBER = re.compile(r"#?([0-9]{1,6})")
NAMES = "Give best, baseline, pruned, unjudged, an attempt's number, or an id from `metaopt log`."


class NotBegun(InputError):
    """The run has no baseline yet."""


def best_candidate(store: Store) -> Candidate:
    if finalist := store.state.finalist:
        return Candidate(finalist.id, finalist.tree)
    members = store.population()
    return best_of(members, store.beaten()).candidate if members else store.state.baseline


class Record:
    def __init__(self, folder: RunFolder, store: Store) -> None:
        if not store.state.has_begun:
            raise NotBegun(f"Run {folder.name} has not begun yet.")
        self.folder = folder
        self.store = store
        self.repo = CandidateRepo(folder.git)
        self.baseline = store.state.baseline
        self.objective = store.state.objective
        # The baseline as candidates are compared with it, which may be on another model.
        self.reference = Candidate(self.baseline.id, store.state.reference)
        self.origin = store.state.origin
        self.best = best_candidate(store)
        self.source = store.state.source

    def about(self, name: str) -> Record:
        """The same run, to be reported with the named candidate in the place of the best."""
        chosen, view = self.resolve(name), copy(self)
        view.best = chosen
        return view

    @property
    def is_own_best(self) -> bool:
        """Whether `best` is the search's choice, and not the reader's."""
        return self.best == self._by_name["best"]

    @cached_property
    def members(self) -> dict[str, Member]:
        return {member.candidate.id: member for member in self.store.population()}

    @cached_property
    def gates(self) -> dict[int, Attempt]:
        """The attempts that were accepted."""
        return {a.id: a for a in self.store.attempts(outcome=Outcome.ACCEPTED)}

    def added_by(self, gate: Attempt) -> list[int]:
        """The edits that a gate judged: those of its mutant that its parent lacks."""
        held, below = set[int](), gate
        while (parent := self.members.get(below.parent.id)) and parent.attempt in self.gates:
            below = self.gates[parent.attempt]
            held.update(below.parts or [below.id])
            if below.parts:  # A stack lists all of its edits.
                break
        return [part for part in gate.parts or [gate.id] if part not in held]

    @cached_property
    def derived(self) -> dict[str, Derived]:
        """Candidates that were made by pruning or dropping edits, oldest first."""
        made = self.store.state.derived
        return {entry.id: entry for entry in made if entry.id not in self.members}

    @cached_property
    def unjudged(self) -> list[Attempt]:
        """The edits that screening kept, and that no gate has accepted or rejected."""
        if not (kept := self.store.attempts(outcome=Outcome.KEPT)):
            return []  # With no screen every attempt is a gate, and they are slow to read.
        gates = self.store.attempts(outcome=(Outcome.ACCEPTED, Outcome.REJECTED))
        judged = {part for gate in gates for part in gate.parts}
        return [attempt for attempt in kept if attempt.id not in judged]

    @cached_property
    def status(self) -> str:
        status = self.store.state.status or "running"
        return "killed" if status == "running" and not _is_locked(self.folder) else status

    def outcome(self, stored: str) -> str:
        return (
            "unfinished" if stored == Outcome.RUNNING and self.status != "running" else str(stored)
        )

    def val(self, candidate: Candidate) -> float | None:
        if member := self.members.get(candidate.id):
            is_own = candidate.tree == member.candidate.tree
            return member.val if is_own else self.store.mean_quality(candidate.tree, "val")
        made = self.derived.get(candidate.id)
        return made.val if made else None

    def comparison(self, candidate: Candidate) -> PairedResult | None:
        """The candidate's comparison with the baseline on the test split, if it was ever made."""
        state = self.store.state
        final = state.result if candidate.tree == self._by_name["best"].tree else None
        return state.comparisons.get(candidate.tree, final)

    def comparison_json(self, candidate: Candidate) -> dict[str, Any] | None:
        if not (found := self.comparison(candidate)):
            return None
        pairs = tested_pairs(self.store, candidate.tree, found)
        doubts = shortcuts(self.store, self.repo, candidate.tree, found, pairs)
        figures = pair_figures(self.objective, *pairs)
        return asdict(found) | figures | {"audit": {**found.audit, **doubts}}

    def breaks_must_pass(self, candidate: Candidate) -> bool:
        """By its own test or, if it has none, by the record of these files or of its edits."""
        if not self.objective.must_pass:
            return False
        if found := self.comparison(candidate):
            return bool(found.must_pass and found.must_pass["broken"])
        if candidate.tree in self.store.state.breakers:
            return True
        blamed = self.store.attempts(reason_code=ReasonCode.BROKE_MUST_PASS)
        return any(
            (attempt.mutant and attempt.mutant.tree == commit.tree)
            or message.rstrip().endswith(f"\nAttempt: {attempt.id}")
            for commit, message in (self.repo.lineage(candidate.id)[1:] if blamed else ())
            for attempt in blamed
        )

    def names(self, candidate: Candidate) -> list[str]:
        return [name for name, named in self._by_name.items() if named == candidate]

    def candidate(self, commit: str) -> Candidate:
        if member := self.members.get(commit):
            return member.candidate
        return self.repo.lineage(commit)[-1][0]

    def attempt_named(self, name: str) -> Attempt | None:
        number = ATTEMPT_NUMBER.fullmatch(name)
        found = self.store.attempts(number=int(number[1])) if number else []
        return found[0] if found else None

    def attempt_that_made(self, candidate: Candidate) -> Attempt | None:
        found = self.store.attempts(tree=candidate.tree)
        return next((attempt for attempt in found if attempt.mutant == candidate), None)

    def resolve(self, name: str) -> Candidate:
        """The candidate that a name stands for. As in git, `~N` goes back that many edits."""
        parts = NAME.fullmatch(name.strip())
        if not parts or not (candidate := self._named(parts["name"].lower())):
            raise InputError(f"Run {self.folder.name} has no candidate {name!r}. {NAMES}")
        if not parts["back"]:
            return candidate
        line, back = self.repo.lineage(candidate.id), int(parts["back"][1:] or 1)
        if back >= len(line):
            raise InputError(f"{name}: {parts['name']} has only {len(line) - 1} edits.")
        return line[-1 - back][0]

    @cached_property
    def _by_name(self) -> dict[str, Candidate]:
        made = self.store.state.derived
        pruned = {e.how: Candidate(e.id, e.tree) for e in made if e.how == "pruned"}
        return {"baseline": self.baseline, "best": best_candidate(self.store), **pruned}

    def _unjudged_stack(self) -> Candidate | None:
        """The latest stack, unless a gate has judged it. Then it is the latest of the edits."""
        stack = self.store.state.kept_stack
        gates = self.store.attempts(tree=stack.tree) if stack else []
        is_judged = any(gate.outcome in (Outcome.ACCEPTED, Outcome.REJECTED) for gate in gates)
        return stack if stack and not is_judged else self.unjudged[-1].mutant

    def _named(self, name: str) -> Candidate | None:
        run = self.folder.name
        if name in self._by_name:
            return self._by_name[name]
        if name == "pruned":
            raise InputError(f"Run {run} has not been pruned. Run `{command(run, 'prune')}`.")
        if name == "unjudged":
            if not self.unjudged:
                raise InputError(f"Run {run} has no kept edit that awaits a gate.")
            return self._unjudged_stack()
        if attempt := self.attempt_named(name):
            if not attempt.mutant:
                show = command(run, "show", attempt.id)
                raise InputError(f"Attempt {attempt.id} made no edit. `{show}` says why.")
            return attempt.mutant
        if not re.fullmatch("[0-9a-f]{4,40}", name):
            return None
        peeled = f"{name}^{{commit}}"
        commit = self.repo.git("rev-parse", "-q", "--verify", peeled, with_exceptions=False)
        return self.candidate(commit.decode().strip()) if commit else None


@contextmanager
def read_run(folder: RunFolder) -> Iterator[Record]:
    """The run as it stood at one moment, whatever a live run writes meanwhile."""
    with closing(Store(folder.database, read_only=True)) as store:
        store.freeze()
        record = Record(folder, store)
        with closing(record.repo):
            yield record


@contextmanager
def read_project(file: Path, run: str | None) -> Iterator[Record]:
    with read_run(find_run(file.absolute().parent, run)) as record:
        yield record


def _is_locked(folder: RunFolder) -> bool:
    try:
        with (folder.path / "lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
