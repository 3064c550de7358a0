"""Finds out whether kept commits need the doubtful ones that they were written on."""

from __future__ import annotations

from collections.abc import Set

from metaopt.concurrency import gather
from metaopt.editing.sizes import CODE
from metaopt.errors import BudgetExhausted
from metaopt.records import Task
from metaopt.search import must_pass
from metaopt.search.pooled.guarding import affordable_checks
from metaopt.search.pooled.inference.beliefs import LIKELY
from metaopt.search.pooled.inference.task_states import PASS
from metaopt.search.pooled.pace import FEWEST_RUNS, Outlook, Pace
from metaopt.search.pooled.screening.screen import Screen

WITNESSES = 3  # tasks that a commit fixed; one gain among them shows that it still works


class Dependencies:
    """The stack may change while a check runs, so only the links in it are changed here."""

    def __init__(self, screen: Screen, pace: Pace) -> None:
        self._screen, self._pace = screen, pace
        self._needed: set[int] = set()  # doubtful commits that were shown to be needed
        self._checking: set[int] = set()

    def doubts(self, is_settled: bool) -> dict[int, set[int]]:
        """For each kept commit that can be checked now, the doubtful ones that it may need.

        Until the evidence `is_settled`, one with no witness waits, since it would pass any check.
        """
        stack, beliefs = self._screen.stack, self._screen.beliefs
        sound = self._needed.union(beliefs.kept)
        return {
            commit: doubtful
            for commit in beliefs.kept
            if commit not in self._checking
            and (doubtful := set(stack.with_dependencies([commit])) - sound)
            and (is_settled or beliefs.verdict(commit).fixed)
        }

    async def check(self, is_settled: bool) -> None:
        """Cut each link from a kept commit to a doubtful one that it works without."""
        screen, doubts, kept = self._screen, self.doubts(is_settled), self._screen.beliefs.kept
        sound = self._needed.union(kept)
        self._checking |= doubts.keys()
        try:
            found = await gather(*(_needs(screen, self._pace, c, sound, doubts[c]) for c in doubts))
        except BudgetExhausted:  # They then stay together, as they were measured.
            found = list(doubts.values())
        finally:
            self._checking -= doubts.keys()
        for commit, needs in zip(doubts, found, strict=True):
            self._needed |= needs
            # A doubtful commit that it needs would otherwise bring the others back.
            for holder in screen.stack.with_dependencies([commit]):
                if holder == commit or holder not in kept:
                    screen.stack.built_on[holder] -= doubts[commit] - needs

    def losers(self) -> dict[int, str]:
        """Kept commits that gain less than a commit that they need loses."""
        beliefs, built_on = self._screen.beliefs, self._screen.stack.built_on
        losers: dict[int, str] = {}
        for needed in self._needed.intersection(built_on).difference(beliefs.kept):
            dependents = [commit for commit in beliefs.kept if needed in built_on[commit]]
            if sum(map(beliefs.gain, (needed, *dependents))) <= 0:
                losers |= dict.fromkeys(dependents, "It needs a commit that does more harm.")
        return losers


async def _needs(
    screen: Screen, pace: Pace, commit: int, sound: Set[int], doubtful: Set[int]
) -> set[int]:
    """Those of `doubtful` without which the commit no longer applies or fixes its tasks."""
    if not screen.stack.attempts.keys() >= {commit, *doubtful}:
        return set()  # One of them was dropped meanwhile.
    stack, witnesses = screen.stack, screen.beliefs.verdict(commit).fixed[:WITNESSES]
    objective, before = screen.search.objective, screen.beliefs.quality_before(commit)
    sample = _crash_sample(screen, pace.outlook(), doubtful)
    evaluator, required = screen.search.evaluator, affordable_checks(screen.search, pace)

    async def works(others: Set[int]) -> bool:
        if commit not in stack.build(sound | others):
            return False
        tree = stack.tree_of(sound | others)
        if any(rollout.crashed for rollout in await screen.search.evaluate(tree, sample, "check")):
            return False
        if (await must_pass.check(evaluator, stack.base.tree, tree, required, {})).broken:
            return False
        for place in witnesses:
            (rollout,) = await screen.search.evaluate(tree, [screen.panel[place]], "check")
            if (
                objective.is_solved(rollout)
                or objective.quality(rollout) >= before[place] + 1 / PASS
            ):
                return True
        return not witnesses

    if await works(set()):
        return set()
    if commit in stack.build(sound) and not await works(doubtful):
        return set()  # The witnesses are too noisy to tell.
    others = sorted(doubtful)
    are_spare = await gather(*(works(doubtful - {other}) for other in others))
    needs = {other for other, is_spare in zip(others, are_spare, strict=True) if not is_spare}
    return needs if await works(needs) else set(doubtful)  # Either of two may have been enough.


def _crash_sample(screen: Screen, outlook: Outlook, doubtful: Set[int]) -> list[Task]:
    """Tasks that the agent is known to answer, since code may be needed where no witness goes."""
    attempts = (screen.stack.attempts[commit] for commit in doubtful)
    changes = (
        screen.search.repo.changes(a.parent.tree, a.mutant.tree) for a in attempts if a.mutant
    )
    if not any(path.endswith(CODE) for paths in changes for path in paths):
        return []
    failing = screen.beliefs.failing(screen.trunk())
    passing = [task for at, task in enumerate(screen.panel) if failing[at] < LIKELY]
    if screen.beliefs.counts_scores:
        scored = {task for (task, _), rollout in screen.latest.items() if rollout.score}
        passing = [task for task in screen.panel if task.id in scored]
    wanted = max(outlook.commit_price, FEWEST_RUNS)
    return passing[: int(max(min(wanted, outlook.rollouts, len(passing)), 0))]
