"""The train results that a round reads: as fresh as the price of a rollout justifies."""

from __future__ import annotations

from metaopt.concurrency import gather
from metaopt.evaluation.evaluator import require_graded
from metaopt.records import Candidate, Rollout, Task
from metaopt.search.pooled.inference.beliefs import LIKELY
from metaopt.search.pooled.pace import Pace
from metaopt.search.pooled.screening.screen import Screen
from metaopt.search.state import NothingLeft

NO_FAILURES, NOTHING_FIXABLE = "no_failures", "nothing_fixable"  # stop reasons
REFRESH_SHARE = 0.05  # of a round's price, spent on running the very files that it edits
COSTED = 6  # tasks that are run on those files in any case, to show where their cost goes


async def train_results(screen: Screen, pace: Pace, tip: Candidate, number: int) -> list[Rollout]:
    """A result for each task with a known one, in an order of this round's own.

    A task that is not run on `tip` is shown by its latest rollout that went as `tip` is believed
    to. Raises NothingLeft if nothing can improve.
    """
    search, outlook = screen.search, pace.outlook()
    objective = search.objective
    chance = screen.beliefs.failing(screen.trunk())
    is_failing = dict(zip(screen.place, (chance > LIKELY) & screen.beliefs.seen, strict=True))
    mislabelled = search.store.state.mislabelled
    tasks = [task for task in screen.panel if task.id not in mislabelled]
    search.rng("order", number).shuffle(tasks)
    known = search.store.rollouts(tree=tip.tree, split="train", graded=True, latest_per_task=True)
    fresh = {rollout.task: rollout for rollout in known if rollout.task in screen.place}

    def has_failure() -> bool:
        return any(objective.can_improve(fresh[task.id]) for task in tasks if task.id in fresh)

    async def run(batch: list[Task], trial: str) -> None:
        rollouts = await _run(screen, tip.tree, batch, trial)
        fresh.update((rollout.task, rollout) for rollout in rollouts)

    running = {screen.panel[place].id for place in screen.beliefs.running}.difference(fresh)
    stale = [task for task in tasks if task.id not in fresh]
    stale.sort(key=lambda task: (task.id in running, not is_failing[task.id]))
    idle = sum(task.id not in running for task in stale)
    least = COSTED - len(fresh) if objective.minimize else 0
    count = int(min(max(REFRESH_SHARE * outlook.round_price, least), idle))
    await run(stale[:count], "screen 0")
    while not has_failure() and (batch := stale[count : count + 1 + count // 4]):
        await run(batch, "screen 0")
        count += len(batch)
    if not has_failure() and not search.evaluator.repeatable:  # One clean sweep may be luck.
        await run(tasks, f"second look {number}")
    if not fresh:
        require_graded(await search.evaluate(tip.tree, tasks, "screen 0"))
    if not has_failure():
        passes = sum(map(objective.is_solved, fresh.values()))  # Others may be set aside.
        raise NothingLeft(NO_FAILURES if passes == len(screen.panel) else NOTHING_FIXABLE)
    seen = [t.id for t in tasks if t.id in fresh or screen.beliefs.seen[screen.place[t.id]]]
    results = (fresh.get(task) or screen.latest.get((task, not is_failing[task])) for task in seen)
    found = [rollout for rollout in results if rollout]
    # Failures take turns to come first, for an editor that works on the first alone.
    failures = [rollout for rollout in found if not objective.is_solved(rollout)] or found
    failures = sorted(failures, key=lambda rollout: screen.place[rollout.task])
    first = failures[number % len(failures)]
    return [first, *(rollout for rollout in found if rollout is not first)]


async def has_new_failures(screen: Screen, pace: Pace, tree: str, shown: list[Rollout]) -> bool:
    """Whether `tree` fails a task that was shown only by an older version's pass, or not at all."""
    search, outlook = screen.search, pace.outlook()
    is_solved = search.objective.is_solved
    settled = {rollout.task for rollout in shown if rollout.tree == tree or not is_solved(rollout)}
    settled.update(search.store.state.mislabelled)
    tasks = [task for task in screen.panel if task.id not in settled]
    if not (outlook.affords_round and len(tasks) < outlook.rollouts):
        return False
    return not all(map(is_solved, await _run(screen, tree, tasks, "screen 0")))


async def _run(screen: Screen, tree: str, tasks: list[Task], trial: str) -> list[Rollout]:
    """The graded rollouts. Where the tree is in the stack, they are the screen's evidence too."""
    ungradable = screen.beliefs.ungradable
    tasks = [task for task in tasks if not ungradable[screen.place[task.id]]]
    if trial == "screen 0" and tree in screen.stack.trees:
        depth = screen.stack.trees.index(tree)
        await gather(*(screen.run(depth, screen.place[task.id]) for task in tasks))
    return [r for r in await screen.search.evaluate(tree, tasks, trial) if r.graded]
