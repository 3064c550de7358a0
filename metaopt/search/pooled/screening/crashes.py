"""Finds a commit that crashes the agent outright, since it would hide what the others do."""

from __future__ import annotations

from collections.abc import Sequence

from metaopt.records import Rollout
from metaopt.search.state import Search

TRIES = 5  # tasks; an agent that crashes on a third by chance fails them all once in 250 times
LOG_TAIL = 300  # characters of the error, for the history


class Crashes:
    def __init__(self, search: Search) -> None:
        self._search = search
        self._answered: list[str] = []  # the first tasks that got an answer
        self._culprits: dict[int, str] = {}

    def note(self, rollout: Rollout) -> None:
        if not (rollout.crashed or rollout.task in self._answered or self._answered[TRIES - 1 :]):
            self._answered.append(rollout.task)

    def take_culprits(self) -> dict[int, str]:
        """The commits that were found since the last call, each with the reason to drop it."""
        found, self._culprits = self._culprits, {}
        return found

    async def explain(self, crash: Rollout, commits: Sequence[int], trees: Sequence[str]) -> bool:
        """Whether the rollout crashed since the whole stack does. Bisection then finds the cause.

        A commit whose crash a later one repairs is not blamed.
        """
        low, high = 0, len(commits)
        if crash.tree == trees[0] or await self._answers(trees[high]):
            return False
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if await self._answers(trees[middle]) else (low, middle)
        if crash.tree not in trees[high:] or not await self._answers(trees[low]):
            return False
        error = f"{crash.feedback} {crash.log.strip()[-LOG_TAIL:]}"
        self._culprits[commits[low]] = f"It crashes the agent. {error}"
        return True

    async def _answers(self, tree: str) -> bool:
        """Whether the tree gives any answer at all. Where no tree has, none is blamed."""
        search = self._search
        if any(search.store.rollouts(tree=tree, split="train", crashed=False, limit=1)):
            return True
        for task in list(self._answered):
            if not (await search.evaluate(tree, [search.context.train[task]], "check"))[0].crashed:
                return True
        return not self._answered
