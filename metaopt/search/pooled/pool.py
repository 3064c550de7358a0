"""The stack and its evidence, kept in step with each other and with the store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

from metaopt.records import Attempt, Candidate, Outcome, ReasonCode
from metaopt.search.pooled.ladder import outcome_of
from metaopt.search.pooled.screen import Screen
from metaopt.search.pooled.stack import Stack
from metaopt.search.state import Search
from metaopt.store import Key

KEY = Key[Mapping[str, Any]]("pooled", {})
ROUNDS_AFTER_RESTART = 8
NEVER_RUN = "It was dropped before it was ever run."
STRANDED = "It does not apply without an edit that was dropped."


class Pool:
    def __init__(self, search: Search, tasks: int) -> None:
        """`tasks` is the least size of the panel: the train tasks that edits are screened on."""
        self._search = search
        saved = search.store.load(KEY)
        train = search.rng("panel").sample(search.splits.train, len(search.splits.train))
        self.panel = train[: max(tasks, saved.get("tasks", 0))]
        self.place = {task.id: at for at, task in enumerate(self.panel)}
        self.screen = Screen(len(self.panel), search.evaluator.repeatable)
        base = Candidate(*saved.get("base", search.population.leader))
        self.stack = Stack(search.repo, search.bench.rules, base)
        self.settled: list[int] = saved.get("settled", [])
        self.needed: set[int] = set(saved.get("needed", ()))  # shown to be, by a later edit
        self.built_on: dict[int, list[int]] = dict(saved.get("built_on", ()))
        if saved:
            self.screen.restore(saved["screen"])
            self.stack.attempts = {edit: search.store.attempt(edit) for edit in self.screen.edits}
            self.screen.fit()
            self._take_out({})  # the rules may have changed since
        self._read_rollouts()
        self.save()

    def join(self, attempt: Attempt, tree: str) -> None:
        self.stack.push(attempt, tree)
        self.screen.add(attempt.id, self.place[attempt.shown[0]])

    def trunk(self, sure: bool = False) -> list[int]:
        """The kept edits, and those that they were written on, in order."""
        members: set[int] = set()
        chosen = self.screen.sure if sure else self.screen.kept
        for edit, kept in reversed(list(zip(self.screen.edits, chosen, strict=True))):
            if kept or edit in members:
                members.update([edit, *self.built_on.get(edit, ())])
        return [edit for edit in self.screen.edits if edit in members]

    def proven(self) -> list[int]:
        """The sure edits, unless they stand on doubtful ones, which a gate would lock in."""
        trunk = self.trunk(sure=True)
        sure = {*compress(self.screen.edits, self.screen.sure), *self.needed}
        return trunk if sure.issuperset(trunk) else []

    def commit(self, trunk: list[int]) -> Candidate:
        """With the latest evidence on each edit."""
        for edit in trunk:
            kept = self.screen.verdict(edit).kept
            self._record(edit, Outcome.KEPT, "" if kept else "A kept edit builds on it.")
        return self.stack.commit(trunk)

    def drop(self, reasons: Mapping[int, str]) -> list[Attempt]:
        """Returns the edits that no longer apply."""
        with self._search.store.atomic():
            for edit, reason in reasons.items():
                self._record(edit, Outcome.DROPPED, reason)
            stranded = self._take_out(reasons)
            self.save()
        return stranded

    def settle(self) -> None:
        oldest = self.screen.edits[0]
        self._record(oldest, Outcome.KEPT, "")
        self.settled.append(oldest)
        self.stack.settle()
        self._search.repo.sync()
        self.screen.settle()
        self._forget(oldest)
        self.save()

    def save(self) -> None:
        state = {
            "tasks": len(self.panel),
            "base": self.stack.base,
            "settled": self.settled,
            "needed": sorted(self.needed),
            "built_on": list(self.built_on.items()),
            "screen": self.screen.saved(),
        }
        self._search.store.save(KEY, state)

    def _take_out(self, edits: Mapping[int, str]) -> list[Attempt]:
        stranded = self.stack.remove(edits.keys())
        for attempt in stranded:
            self._search.record(attempt, outcome=Outcome.DROPPED, reason=STRANDED, reason_code=None)
        if gone := {*edits, *(attempt.id for attempt in stranded)}:
            self.screen.drop(gone)
        for edit in gone:
            self._forget(edit)
        return stranded

    def _forget(self, edit: int) -> None:
        self.built_on.pop(edit, None)
        self.needed.discard(edit)

    def _record(self, edit: int, outcome: Outcome, reason: str) -> None:
        verdict, old = self.screen.verdict(edit), self.stack.attempts[edit]
        fixed, broke = (
            tuple(sorted(self.panel[at].id for at in tasks))
            for tasks in (verdict.fixed, verdict.broke)
        )
        code: ReasonCode | None = None
        if not reason and outcome is Outcome.DROPPED and not self.screen.was_run(edit):
            reason, code = NEVER_RUN, ReasonCode.NEVER_RUN
        if not reason:
            reason, code = _explain(outcome, set(fixed) - set(old.shown), len(fixed), len(broke))
        new = replace(
            old, outcome=outcome, reason=reason, reason_code=code, fixed=fixed, broke=broke
        )
        if new != old:
            self.stack.attempts[edit] = self._search.record(new)

    def _read_rollouts(self) -> None:
        """A crash is left out, to be traced to its cause when the screen asks for it again."""
        for depth, tree in enumerate(self.stack.trees):
            for rollout in self._search.store.rollouts(tree=tree, split="train", graded=True):
                if rollout.task in self.place and not (rollout.crashed and depth):
                    probe = self.screen.ask(self.place[rollout.task], depth)
                    self.screen.tell(probe, outcome_of(rollout.passed, rollout.score))
        for _ in range(ROUNDS_AFTER_RESTART):
            self.screen.fit()


def _explain(
    outcome: Outcome, unseen: set[str], fixed: int, broke: int
) -> tuple[str, ReasonCode | None]:
    if outcome is Outcome.KEPT:
        return "It is expected to fix more tasks than it breaks.", None
    if broke:
        return "It broke too much for what it fixed.", None
    if fixed and not unseen:
        return "It fixed only the task that it was shown.", ReasonCode.OWN_TASK_ONLY
    return "It showed too little gain on train tasks that it was not shown.", None
