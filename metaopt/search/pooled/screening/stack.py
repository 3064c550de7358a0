"""The commits under screening, each replayed on the one before it."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

from metaopt.editing.rules import EditRules, Refused
from metaopt.git import CandidateRepo
from metaopt.git.merge import replay
from metaopt.records import Attempt, Candidate
from metaopt.search.commits import attempts_in, commit_message


class Stack:
    def __init__(self, repo: CandidateRepo, rules: EditRules, base: Candidate) -> None:
        self.base = base  # the parent, and the kept commits that are no longer questioned
        self.attempts: dict[int, Attempt] = {}
        self.trees = [base.tree]  # by depth
        self.built_on: dict[int, set[int]] = {}  # the commits that each may depend on
        self._repo = repo
        self._rules = rules
        self._commit = lru_cache(maxsize=256)(repo.commit)
        self._replay = lru_cache(maxsize=2048)(self._checked_replay)

    def apply(self, attempt: Attempt, onto: str) -> str | Refused:
        """The merged tree, or why there is none: a conflict, or a rule that it would break."""
        assert attempt.mutant
        return self._replay(attempt.parent.tree, attempt.mutant.tree, onto)

    def build(self, commits: Collection[int]) -> dict[int, str]:
        """The tree after each of these commits, leaving out any that do not apply."""
        tree, built = self.base.tree, {}
        for attempt in (attempt for attempt in self.attempts.values() if attempt.id in commits):
            if isinstance(merged := self.apply(attempt, tree), str) and merged != tree:
                built[attempt.id] = tree = merged
        return built

    def tree_of(self, commits: Collection[int]) -> str:
        return [self.base.tree, *self.build(commits).values()][-1]

    def with_dependencies(self, commits: Collection[int]) -> list[int]:
        """These commits and all that they may depend on, in order."""
        wanted = set(commits)
        for commit in reversed(self.attempts):
            if commit in wanted:
                wanted |= self.built_on[commit]
        return [commit for commit in self.attempts if commit in wanted]

    def push(self, attempt: Attempt, tree: str) -> None:
        self.built_on[attempt.id] = self.attempts.keys() & attempts_in(self._repo, attempt.parent)
        self.attempts[attempt.id] = attempt
        self.trees.append(tree)

    def remove(self, commits: Collection[int]) -> list[Attempt]:
        """Take these out, and return the others that went too since they no longer apply."""
        built = self.build(self.attempts.keys() - commits)
        stranded = [a for a in self.attempts.values() if a.id not in built and a.id not in commits]
        self.attempts = {commit: self.attempts[commit] for commit in built}
        self.built_on = {commit: self.built_on[commit] & built.keys() for commit in built}
        self.trees = [self.base.tree, *built.values()]
        return stranded

    def commit(self, commits: Collection[int]) -> Candidate:
        """The base with these commits, as a git history."""
        tip = self.base
        for commit, tree in self.build(commits).items():
            tip = self._commit(tree, tip, commit_message(self.attempts[commit]))
        return tip

    def settle(self) -> None:
        """Make the oldest commit part of the base."""
        oldest = next(iter(self.attempts))
        self.base = self.commit([oldest])
        self.remove([oldest])

    def _checked_replay(self, before: str, after: str, onto: str) -> str | Refused:
        if not (merged := replay(self._repo, before, after, onto)):
            return Refused("It changes lines that another commit changed.")
        try:
            if merged != onto:
                self._rules.check(onto, merged)
        except Refused as refusal:
            return refusal
        return merged
