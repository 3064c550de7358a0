"""The screen: a stack of commits and the evidence on it, in step with each other and the store."""

from __future__ import annotations

import re
from collections.abc import Coroutine, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from metaopt.editing.rules import Refused
from metaopt.git.files import decode
from metaopt.records import Attempt, Candidate, Outcome, ReasonCode, Rollout, as_text
from metaopt.search.pooled.inference.beliefs import Beliefs
from metaopt.search.pooled.inference.effects import Effects
from metaopt.search.pooled.inference.task_states import outcome_of
from metaopt.search.pooled.saved import SAVED, SavedSearch
from metaopt.search.pooled.screening.crashes import Crashes
from metaopt.search.pooled.screening.measuring import credit_for, describe_measured
from metaopt.search.pooled.screening.stack import Stack
from metaopt.search.state import Search

DEEPEST = 48  # commits in the stack; the time that a fit takes grows with it
FITS_TO_CONVERGE = 8
SHORTEST_QUOTE = 12  # characters; a single shorter word may be in a commit by chance
WORD = re.compile(r"\w+")

Latest = dict[tuple[str, bool], Rollout]  # by task and whether it was solved


def latest_results(search: Search) -> Latest:
    known = partial(search.store.rollouts, split="train", graded=True, latest_per_task=True)
    rollouts = (*known(passed=False), *known(passed=True))
    return {(rollout.task, search.objective.is_solved(rollout)): rollout for rollout in rollouts}


class Screen:
    def __init__(
        self, search: Search, saved: SavedSearch, effects: tuple[Effects, Effects], latest: Latest
    ) -> None:
        """The stack is as `saved` left it, on a panel of that many train tasks."""
        assert saved.base
        self.search, self._saved = search, saved
        train = search.splits.train
        self.panel = search.rng("panel").sample(train, len(train))[: saved.panel]
        self.place = {task.id: at for at, task in enumerate(self.panel)}
        self.beliefs = Beliefs(len(self.panel), search.evaluator.repeatable, effects)
        self.beliefs.counts_scores = search.objective.maximize == "score"
        self.stack = Stack(search.repo, search.context.rules, Candidate(*saved.base))
        self.waiting: list[Attempt] = []  # written, and not yet in the stack
        self.latest = latest  # It outlives the screen, as the evidence that is carried over does.
        self._offered: set[int] = set()  # One that waits counts as a conflict only once.
        self._crashes = Crashes(search)
        self._read_evidence(0)
        for attempt in map(search.store.attempt, saved.commits):
            tree = self.stack.apply(attempt, self.stack.trees[-1])
            if isinstance(tree, str) and tree != self.stack.trees[-1]:
                self._push(attempt, tree)
            elif attempt.outcome is Outcome.RUNNING:
                self.waiting.append(attempt)
        for _ in range(FITS_TO_CONVERGE):
            self.beliefs.fit()
        self._save()

    def trunk(self) -> list[int]:
        """The kept commits, and those that they may depend on."""
        return self.stack.with_dependencies(self.beliefs.kept)

    def tip(self) -> Candidate:
        """The parent with the trunk, each commit with the latest evidence on it."""
        for commit in (trunk := self.trunk()):
            is_kept = commit in self.beliefs.kept
            self._record(commit, Outcome.KEPT, "" if is_kept else "A kept commit builds on it.")
        tip, state = self.stack.commit(trunk), self.search.store.state
        if trunk and tip != state.kept_stack:
            self.search.repo.sync()
            state.kept_stack = tip
        return tip

    def update(self) -> list[bool]:
        """Weigh the rollouts so far, stack the new commits, and say of each whether it merged."""
        self.beliefs.repeatable = self.search.evaluator.repeatable  # The claim can prove false.
        self.beliefs.counts_scores = self.search.objective.maximize == "score"  # It is chosen late.
        self.beliefs.fit()
        self.drop(self._crashes.take_culprits(), crashed=True)
        written, self.waiting = self.waiting, []
        for attempt in written:
            self._admit(attempt)
        merged = [a.id in self.stack.attempts for a in written if a.id not in self._offered]
        self._offered = {attempt.id for attempt in self.waiting}
        if len(self.waiting) < len(written):
            self.beliefs.fit()
            while len(self.stack.attempts) > DEEPEST:
                self._shorten()
            self._save()
        return merged

    def run(self, depth: int, place: int) -> Coroutine[Any, Any, None]:
        """One rollout. Its tree is taken now, since the stack may change before it starts."""
        probe, task = self.beliefs.ask(place, depth), self.panel[place]
        commits, trees = list(self.stack.attempts), list(self.stack.trees)

        async def roll_out() -> None:
            outcome, crashed = None, False
            try:
                trial = f"screen {probe.draw}"
                (rollout,) = await self.search.evaluate(trees[depth], [task], trial)
                self.beliefs.note_grade(place, rollout.graded)
                is_hidden = rollout.crashed and await self._crashes.explain(rollout, commits, trees)
                if rollout.graded and not is_hidden:
                    outcome, crashed = self._take(rollout), rollout.crashed
            finally:
                self.beliefs.tell(probe, outcome, crashed)

        return roll_out()

    def drop(self, reasons: Mapping[int, str], crashed: bool = False) -> None:
        """Take commits out of the stack. Where a reason is empty, the evidence gives it."""
        if not (reasons := {c: why for c, why in reasons.items() if c in self.stack.attempts}):
            return
        with self.search.store.atomic():
            for commit, reason in reasons.items():
                self._record(commit, Outcome.DROPPED, reason)
            stranded = self.stack.remove(reasons.keys())
            for attempt in stranded:
                self._turn_away(attempt, "It does not apply without a commit that was dropped.")
            self.beliefs.drop({*reasons, *(attempt.id for attempt in stranded)}, crashed)
            self._save()

    def drop_undecided(self) -> None:
        self.drop(dict.fromkeys(self.stack.attempts.keys() - set(self.trunk()), ""))

    def close(self) -> Candidate:
        """Drop whatever is not kept by now, and return the mutant."""
        self.beliefs.fit()
        self.drop(self._crashes.take_culprits(), crashed=True)
        mutant = self.tip()
        self.drop_undecided()
        for attempt in self.waiting:
            self._turn_away(attempt, "The search ended before it was run.")
        self._save()
        return mutant

    def _admit(self, attempt: Attempt) -> None:
        """A commit that conflicts only with undecided ones waits for their verdicts."""
        stack = self.stack
        tree = stack.apply(attempt, stack.trees[-1])
        follows_waiting = any(other.mutant == attempt.parent for other in self.waiting)
        if isinstance(tree, str) and tree != stack.trees[-1] and not follows_waiting:
            self._push(attempt, tree)
        elif tree == stack.trees[-1]:
            reason = "Another commit made the same change."
            self.search.record(attempt, outcome=Outcome.DUPLICATE, reason=reason)
        elif not follows_waiting and isinstance(
            refusal := stack.apply(attempt, stack.tree_of(self.trunk())), Refused
        ):
            self._turn_away(attempt, f"It cannot be merged with the kept commits. {refusal}")
        else:
            self.waiting.append(attempt)

    def _push(self, attempt: Attempt, tree: str) -> None:
        self.stack.push(attempt, tree)
        aimed = [self.place[task] for task in attempt.shown if task in self.place]
        credit = credit_for(self.search, attempt, self._saved.parent, len(self.panel))
        self.beliefs.add(attempt.id, aimed, self._quoted_by(attempt), credit)
        self._read_evidence(len(self.stack.attempts))

    def _quoted_by(self, attempt: Attempt) -> list[int]:
        """The tasks whose whole input the commit writes into the agent."""
        assert attempt.mutant
        repo, before = self.search.repo, attempt.parent.tree
        changes = repo.changes(before, attempt.mutant.tree)
        old, new = (
            _words(" ".join(decode(repo.read(entry.sha)) for entry in entries if entry))
            for entries in ([repo.entry(before, path) for path in changes], changes.values())
        )
        return [
            place
            for place, task in enumerate(self.panel)
            if (text := _words(as_text(task.input))) in new
            and text not in old
            and (len(text.split()) > 1 or len(text.strip()) >= SHORTEST_QUOTE)
        ]

    def _shorten(self) -> None:
        oldest = next(iter(self.stack.attempts))
        if oldest not in self.trunk():
            self.drop({oldest: ""})
            return
        self._record(oldest, Outcome.KEPT, "")
        self.stack.settle()
        self.beliefs.settle()
        self.search.repo.sync()

    def _read_evidence(self, depth: int) -> None:
        """Count what is known of a tree: from the editor's runs, other screens or a restart."""
        tree = self.stack.trees[depth]
        if carried := self._saved.carried.get(tree):
            outcomes, tasks, counts = carried
            self.beliefs.carried[depth, outcomes, tasks] = counts
        rollouts = list(self.search.store.rollouts(tree=tree, split="train", graded=True))
        # A tree that only ever crashed is left to be run again, and traced to its cause.
        if not depth or not all(rollout.crashed for rollout in rollouts):
            for rollout in (rollout for rollout in rollouts if rollout.task in self.place):
                probe = self.beliefs.ask(self.place[rollout.task], depth)
                self.beliefs.tell(probe, self._take(rollout), rollout.crashed)

    def _take(self, rollout: Rollout) -> int:
        """Remember a rollout, and return its outcome."""
        is_solved = self.search.objective.is_solved(rollout)
        self.latest[rollout.task, is_solved] = rollout
        self._crashes.note(rollout)
        return outcome_of(is_solved, rollout.score)

    def _record(self, commit: int, outcome: Outcome, reason: str) -> None:
        old = self.stack.attempts[commit]
        was_judged = reason or self.beliefs.was_run(commit) or old.measured is not None
        if outcome is Outcome.DROPPED and not was_judged:
            self._turn_away(old, "It was dropped before it was ever run.")
            return
        if commit in self._saved.adopted:  # Its record is of the screen that first kept it.
            self._saved.refused += [commit] if outcome is Outcome.DROPPED else []
            return
        verdict = self.beliefs.verdict(commit)
        fixed, broke = (
            tuple(sorted(self.panel[at].id for at in tasks))
            for tasks in (verdict.fixed, verdict.broke)
        )
        reason = reason or describe_measured(self.search.objective, old, outcome, bool(broke))
        reason = reason or _explain(outcome, bool(fixed), bool(broke))
        new = replace(old, outcome=outcome, reason=reason, fixed=fixed, broke=broke)
        if new != old:
            self.stack.attempts[commit] = self.search.record(new)

    def _turn_away(self, attempt: Attempt, reason: str) -> None:
        """Drop a commit that was not judged, so that the same change may be made again."""
        if attempt.id not in self._saved.adopted:
            code = ReasonCode.NEVER_RUN
            self.search.record(attempt, outcome=Outcome.DROPPED, reason=reason, reason_code=code)

    def _save(self) -> None:
        saved = self._saved
        saved.base, saved.commits = list(self.stack.base), list(self.stack.attempts)
        saved.carried = {
            tree: [*np.argwhere(tallies).T.tolist(), tallies[tallies > 0].astype(int).tolist()]
            for tree, tallies in zip(self.stack.trees, self.beliefs.carried, strict=True)
            if tallies.any()
        }
        self.search.store.save(SAVED, saved)


def _words(text: str) -> str:
    return f" {' '.join(WORD.findall(text.casefold()))} "


def _explain(outcome: Outcome, fixed: bool, broke: bool) -> str:
    if outcome is Outcome.KEPT:
        return "It is expected to fix more tasks than it breaks."
    if broke:
        return "It broke too much for what it fixed."
    if fixed:
        return "It showed no gain beyond the tasks that it was written for."
    return "It showed too little gain on train tasks."
