"""The edits under screening, each replayed on the one before it."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from metaopt.editing.rules import EditRules, Refused
from metaopt.git import CandidateRepo
from metaopt.git.merge import replay
from metaopt.records import Attempt, Candidate
from metaopt.search.state import commit_message


class Stack:
    def __init__(self, repo: CandidateRepo, rules: EditRules, base: Candidate) -> None:
        self.base = base  # the baseline, and the kept edits that are no longer questioned
        self.attempts: dict[int, Attempt] = {}
        self.trees = [base.tree]  # by depth
        self._repo = repo
        self._rules = rules
        self._commit = lru_cache(maxsize=256)(repo.commit)
        self._replay = lru_cache(maxsize=2048)(self._checked_replay)

    def apply(self, attempt: Attempt, onto: str) -> str | None:
        """None when it conflicts there, or the merged files break a rule."""
        assert attempt.mutant
        return self._replay(attempt.parent.tree, attempt.mutant.tree, onto)

    def build(self, edits: Collection[int]) -> dict[int, str]:
        """The tree after each of these edits, leaving out any that do not apply."""
        tree, built = self.base.tree, {}
        for edit, attempt in self.attempts.items():
            if edit in edits and (merged := self.apply(attempt, tree)) not in (None, tree):
                built[edit] = tree = merged or tree
        return built

    def tree_of(self, edits: Collection[int]) -> str:
        return [self.base.tree, *self.build(edits).values()][-1]

    def push(self, attempt: Attempt, tree: str) -> None:
        self.attempts[attempt.id] = attempt
        self.trees.append(tree)

    def remove(self, edits: Collection[int]) -> list[Attempt]:
        """Returns the others that went too, since they do not apply without these."""
        built = self.build(self.attempts.keys() - edits)
        stranded = [a for a in self.attempts.values() if a.id not in built and a.id not in edits]
        self.attempts = {edit: self.attempts[edit] for edit in built}
        self.trees = [self.base.tree, *built.values()]
        return stranded

    def commit(self, edits: Collection[int]) -> Candidate:
        """One commit for each."""
        tip = self.base
        for edit, tree in self.build(edits).items():
            tip = self._commit(tree, tip, commit_message(self.attempts[edit]))
        return tip

    def settle(self) -> None:
        oldest = next(iter(self.attempts))
        self.base = self.commit([oldest])
        del self.attempts[oldest], self.trees[0]

    def _checked_replay(self, before: str, after: str, onto: str) -> str | None:
        merged = replay(self._repo, before, after, onto)
        with suppress(Refused):
            if merged and merged not in (onto, after):
                self._rules.check(onto, merged)
            return merged
        return None
