"""Finds a commit that crashes the agent outright, since it would hide what the others do."""

from __future__ import annotations

from collections.abc import Sequence

from metaopt.records import Rollout, Task
from metaopt.search.state import Search

LOG_TAIL = 300  # characters of the error, for the history


class Crashes:
    def __init__(self, search: Search) -> None:
        self._search = search
        self._answered: Rollout | None = None  # the latest rollout that did not crash
        self._culprits: dict[int, str] = {}

    def take_culprits(self) -> dict[int, str]:
        """The commits that were found since the last call, each with the reason to drop it."""
        found, self._culprits = self._culprits, {}
        return found

    async def explain(self, rollout: Rollout, commits: Sequence[int], trees: Sequence[str]) -> bool:
        """Whether the rollout crashed since the whole stack does. Bisection then finds the cause.

        A commit whose crash a later one repairs is not blamed.
        """
        if not rollout.crashed:
            self._answered = rollout
            return False
        if rollout.tree == trees[0] or not (task := self._answerable(trees[0])):
            return False
        low, high = 0, len(commits)
        if not (crash := await self._run(trees[high], task)).crashed:
            return False
        while high - low > 1:
            middle = (low + high) // 2
            if (tried := await self._run(trees[middle], task)).crashed:
                high, crash = middle, tried
            else:
                low = middle
        if (await self._run(trees[low], task)).crashed or rollout.tree not in trees[high:]:
            return False
        # A crash on one task alone is an ordinary failure.
        if task.id == rollout.task:
            return False
        error = f"{crash.feedback} {crash.log.strip()[-LOG_TAIL:]}"
        self._culprits[commits[low]] = f"It crashes the agent. {error}"
        return True

    def _answerable(self, base: str) -> Task | None:
        known = self._search.store.rollouts(tree=base, split="train", crashed=False, limit=1)
        rollout = self._answered or next(known, None)
        return self._search.context.train.get(rollout.task) if rollout else None

    async def _run(self, tree: str, task: Task) -> Rollout:
        return (await self._search.evaluate(tree, [task], "check"))[0]
