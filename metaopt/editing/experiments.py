"""What an editor can run to test its work: train tasks, its own inputs and its own scripts."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from statistics import fmean, median

from metaopt.concurrency import gather
from metaopt.digests import digest
from metaopt.editing.brief import Brief
from metaopt.editing.evidence import FOLDER, Evidence
from metaopt.editing.history import list_tasks
from metaopt.editing.rules import Refused
from metaopt.editing.table import cell, results_table
from metaopt.errors import BudgetExhausted, InputError
from metaopt.formatting import amount, count
from metaopt.records import Rollout, Task
from metaopt.store import Key
from metaopt.text import clip, scrub

USUAL_RUNS = 3  # A run that names no tasks leaves enough of the allowance for this many.
LONG_RUN = 3  # waves of the workers, past which the first wave is timed before the rest start
FAILURES_SHOWN = 20
LISTED_FIXES = 30
LONGEST_ANSWER = 1000
CRASHED = "[crashed] "
# A version is slow if it takes this many times as long as before, and longer than a model call.
SLOWDOWN, SLOW_SECONDS = 10, 5.0


class Experiments:
    def __init__(self, brief: Brief, evidence: Evidence, note_fault: Callable[[str], None]) -> None:
        """`note_fault` hears of each result that the editor must read before it finishes."""
        self.left = brief.allowance  # in rollouts
        self._brief = brief
        self._context = brief.context
        self._evidence = evidence
        self._note_fault = note_fault
        self._latest = {rollout.task: rollout for rollout in brief.rollouts}
        self._runs = 0
        self._slow_trees: set[str] = set()

    def describe(self) -> str:
        known = len(self._brief.rollouts)
        if self.left >= USUAL_RUNS * known:
            return f"Rollouts are cheap here: you may run {self.left:,}, so run all {known} freely."
        return f"Rollouts are expensive here: you may run {self.left:,} in all, so choose them."

    async def run_tasks(
        self, tree: str, names: Sequence[str], chars: int, shown: int = FAILURES_SHOWN
    ) -> str:
        """What `tree` fixes and breaks, against each task's latest result."""
        context, labels = self._context, self._context.labels
        if unknown := [name for name in names if name.rstrip("*") not in context.ids]:
            raise Refused(f"No train task is named {unknown[0]!r}. The tables give their names.")
        ids = [context.ids[name.rstrip("*")] for name in names] or self._usual_tasks()
        tasks = [context.train[task] for task in dict.fromkeys(ids)]
        self._spend(len(tasks))
        rollouts, slowdown = await self._run_unless_slow(tree, tasks)
        self.left += len(tasks) - len(rollouts)
        objective = self._brief.objective
        known = [r for r in rollouts if r.graded and r.task in self._latest]
        before = [self._latest[rollout.task] for rollout in known]
        changes = dict(zip((r.task for r in known), objective.changes(before, known), strict=True))
        fixed = [task for task, change in changes.items() if change > 0]
        failed = [r for r in rollouts if r.graded and not objective.is_solved(r)]
        broken, failing = (
            [r for r in failed if (changes.get(r.task, 0) < 0) is b] for b in (True, False)
        )
        self._latest |= {rollout.task: rollout for rollout in rollouts if rollout.graded}
        faults = {
            "broke": len(broken),
            "crashed on": sum(rollout.crashed for rollout in rollouts),
            "has no result for": len(tasks) - sum(rollout.graded for rollout in rollouts),
        }
        for verb, number in faults.items():
            if number:
                self._note_fault(f"a run {verb} {count(number, 'task')}")
        self._runs += 1
        self._evidence.add_traces(folder := f"runs/{self._runs}", rollouts)
        lines = [
            f"{sum(map(objective.is_solved, rollouts))} of {len(rollouts)} pass."
            " Against each task's last"
            f" result, {len(fixed)} are fixed and {len(broken)} broken. Traces are in"
            f" {FOLDER}{folder}/. You have {self.left:,} rollouts left."
        ]
        if slowdown:
            lines.append(slowdown)
        if known and objective.maximize == "score":
            old, new = map(objective.mean_quality, (before, known))
            lines.append(f"Their mean score went from {old:.3f} to {new:.3f}.")
        if known and (unit := objective.minimize):
            was, now = (amount(fmean(map(objective.cost, side)), unit) for side in (before, known))
            lines.append(f"Their cost went from {was} a task to {now}.")
        if fixed:
            lines.append(f"Fixed: {list_tasks(fixed, labels, LISTED_FIXES)}")
        if broken:
            lines.append(f"Broken:\n{results_table(context, broken, tree, chars // 3)}")
        if failing and shown:
            table = results_table(context, failing[:shown], tree, chars // 2)
            lines.append(f"Still failing ({len(failing[:shown])} of {len(failing)}):\n{table}")
        return "\n\n".join(lines)

    async def run_inputs(self, tree: str, inputs: Sequence[str]) -> str:
        self._spend(len(inputs))
        with _within_budget():
            answers = await gather(*(self._answer(tree, text) for text in inputs))
        if any(answer.startswith(CRASHED) for answer in answers):
            self._note_fault("the agent crashed on an input of yours")
        return "\n".join(
            f"{cell(text, LONGEST_ANSWER)}\t{answer}"
            for text, answer in zip(inputs, answers, strict=True)
        )

    async def run_script(self, tree: str, command: str, chars: int) -> str:
        context = self._context
        rows = (
            {"task": context.labels[task], "input": context.train[task].input}
            | {"expected": context.train[task].expected, "passed": r.passed, "got": _output(r)}
            for task, r in self._latest.items()
        )
        stdin = "".join(f"{json.dumps(row)}\n" for row in rows)
        try:
            done = await context.scripts.run(tree, command, stdin)
        except InputError as error:
            raise Refused(f"Scripts cannot be run here. {error}") from None
        if done.failure:
            self._note_fault("a script failed")
        parts = (done.output, done.log, done.failure and f"[{done.failure}]")
        said = clip("\n".join(filter(None, parts)), chars)
        return scrub(said, context.store.secrets) or "[no output]"

    async def _run_unless_slow(self, tree: str, tasks: list[Task]) -> tuple[list[Rollout], str]:
        """A long run stops early, once, if the version would take the night over it."""
        context = self._context
        run = partial(context.evaluator.evaluate, tree, "train")
        trial, wave = f"try {self._brief.attempt.id}", context.config.search.workers
        with _within_budget():
            if len(tasks) > LONG_RUN * wave and tree not in self._slow_trees:
                first = await run(tasks[:wave], trial)
                was, now = (
                    median(rollout.agent_seconds for rollout in side)
                    for side in (self._brief.rollouts or first, first)
                )
                if now > max(SLOWDOWN * was, SLOW_SECONDS):
                    self._slow_trees.add(tree)
                    return first, (
                        f"The run stopped early: a task takes {now:.1f} s, where it took"
                        f" {was:.2f} s before your changes. Make it faster, or run it again if"
                        " the time is needed."
                    )
            return await run(tasks, trial), ""

    async def _answer(self, tree: str, text: str) -> str:
        """It is stored, since a restart replays the conversation that asked for it."""
        context, asked = self._context, repr((self._brief.attempt.id, tree, text))
        key = Key[str | None](f"answer {digest(asked)}", None)
        if (answer := context.store.load(key)) is None:
            rollout = await context.evaluator.answer(tree, text)
            answer = (CRASHED if rollout.crashed else "") + cell(_output(rollout), LONGEST_ANSWER)
            context.store.save(key, answer)
        return answer

    def _usual_tasks(self) -> list[str]:
        """Every task if the allowance covers that, and otherwise failures and passes in turn."""
        pairs = zip_longest(self._brief.failures, self._brief.passes)
        tasks = [trace.task.id for pair in pairs for trace in pair if trace]
        return tasks[: max(min(self._brief.allowance // USUAL_RUNS, self.left), 1)]

    def _spend(self, rollouts: int) -> None:
        if rollouts > self.left:
            raise Refused(f"That takes {rollouts} rollouts, and you have {self.left} left.")
        self.left -= rollouts


@contextmanager
def _within_budget() -> Iterator[None]:
    try:
        yield
    except BudgetExhausted:
        raise Refused("The budget allows no more runs. Finish without one.") from None


def _output(rollout: Rollout) -> str:
    return f"{rollout.feedback} {rollout.log}" if rollout.crashed else "\n\n".join(rollout.answers)
