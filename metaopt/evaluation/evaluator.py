"""Rollouts: run the agent, grade its answer, and never take an outage for a score."""

from __future__ import annotations

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields, replace
from functools import partial

from metaopt.budget import Budget
from metaopt.concurrency import map_limited
from metaopt.config import AgentConfig
from metaopt.digests import digest
from metaopt.errors import GraderError, RequestRejected
from metaopt.evaluation.outages import OutageWatch
from metaopt.evaluation.workspaces import (
    assignment,
    call_limit,
    empty_assignment,
    unpacked,
    with_evidence,
)
from metaopt.fitness.system import FitnessSystem, Service
from metaopt.gateway import Caller, Gateway
from metaopt.gateway.conversation import messages
from metaopt.objective import AS_CONFIGURED
from metaopt.records import Grade, Rollout, Split, Task, Work, rollout_scope
from metaopt.sandbox import Finished, LauncherLost
from metaopt.sandbox.agent import Agent, once_more_if_lost
from metaopt.store import Store
from metaopt.text import clip, scrub

IDLE_RERUNS = 3
GRADER_TRIES = 3
GRADES_WATCHED, MOST_BROKEN_GRADES = 40, 20
AFRESH = "!"  # opens a trial label that is run, with its calls, even for a repeatable agent

Step = Callable[[], Awaitable[None]]


@dataclass
class Evaluator:
    config: AgentConfig
    agent: Agent
    fitness: FitnessSystem
    services: Mapping[str, Service]
    gateway: Gateway
    store: Store
    budget: Budget
    workers: int
    open_models: Set[str]  # the tables that the agent may call
    repeatable: bool
    _running: dict[str, asyncio.Future[None]] = field(default_factory=dict)
    _graded: deque[bool] = field(default_factory=lambda: deque(maxlen=GRADES_WATCHED))
    _busy: int = 0
    _busy_since: float = 0.0

    def __post_init__(self) -> None:
        self.objective = self.store.state.objective
        self._slots = asyncio.Semaphore(self.workers)
        self.outages = OutageWatch(self._roll_out, self.store, self.budget)

    def label(self, trial: str) -> str:
        """The label that a trial is stored under. A repeatable agent has one draw per task."""
        return "" if self.repeatable and not trial.startswith(AFRESH) else trial

    def recorded(self, tree: str, split: Split, task: Task, trial: str) -> Rollout | None:
        return self.store.rollout(tree, split, task.id, self.label(trial))

    async def evaluate(
        self, tree: str, split: Split, tasks: Sequence[Task], trial: str
    ) -> list[Rollout]:
        return await self.run_all(split, [(tree, task) for task in tasks], trial)

    async def compare(
        self,
        trees: Sequence[str],
        split: Split,
        tasks: Sequence[Task],
        trial: str,
        when_idle: Step | None = None,
    ) -> list[list[Rollout]]:
        """Each tree's rollouts. They are interleaved, so that any drift falls on all alike."""
        work = [(tree, task) for task in tasks for tree in shuffled(trees, task, trial)]
        done = {(r.tree, r.task): r for r in await self.run_all(split, work, trial, when_idle)}
        return [[done[tree, task.id] for task in tasks] for tree in trees]

    async def answer(self, tree: str, text: str) -> Rollout:
        """Run the agent on an input that is no task. It counts as a rollout, and is not graded."""
        task = Task(f"input {digest(text)}", text)
        blank = Rollout(tree, task.id, "train", "input", False, 0.0, graded=False)

        async def attempt() -> Finished:
            caller = self._callers(blank, task, 1)[0]
            return await self.agent.run(tree, text, caller, empty_assignment(self.fitness.needs))

        self.budget.promise_rollouts(1)
        try:
            async with self._slots:
                run = await once_more_if_lost(attempt)
        finally:
            self.budget.release_rollouts(1)
        answer, log = (scrub(said, self.store.secrets) for said in (run.output, run.log))
        rollout = replace(blank, answers=[answer], log=log)
        if run.failure:
            rollout = replace(rollout, crashed=True, feedback=f"No answer: {run.failure}.")
        self.store.charge_rollout(self.budget.rollout_fee)
        return rollout

    async def grade_again(self, rollout: Rollout, task: Task) -> Rollout:
        """A recorded answer with today's grade. Replies that its grading bought are replayed."""
        graded, _ = await self._grade(rollout, task)
        return replace(graded, feedback=scrub(graded.feedback, self.store.secrets))

    async def run_all(
        self,
        split: Split,
        work: Sequence[tuple[str, Task]],
        trial: str,
        when_idle: Step | None = None,
    ) -> list[Rollout]:
        """Runs the rollouts that are not yet recorded, only if all of them fit in the budget.

        `when_idle` runs beside the last ones, once they leave a slot free.
        """
        trial, withdrawals = self.label(trial), self.outages.withdrawals
        results = [self.recorded(tree, split, task, trial) for tree, task in work]
        missing = [index for index, found in enumerate(results) if found is None]
        promised = len(missing)
        self.budget.promise_rollouts(promised)

        async def fill(index: int) -> None:
            nonlocal promised
            tree, task = work[index]
            results[index] = await self._once(tree, split, task, trial)
            promised -= 1
            self.budget.release_rollouts(1)

        steps: list[Step] = [partial(fill, index) for index in missing]
        steps += [when_idle] if when_idle else []
        try:
            await map_limited(lambda step: step(), steps, min(self.workers, len(missing)))
        finally:
            self.budget.release_rollouts(promised)
        if self.outages.withdrawals > withdrawals:
            return await self.run_all(split, work, trial)
        return [rollout for rollout in results if rollout]

    async def _once(self, tree: str, split: Split, task: Task, trial: str) -> Rollout:
        """Runs one rollout. When two callers want the same, the second waits for the first."""
        scope = rollout_scope(tree, task.id, trial)
        while other := self._running.get(scope):
            await asyncio.wait([other])
        if found := self.store.rollout(tree, split, task.id, trial):
            return found
        self._running[scope] = asyncio.get_running_loop().create_future()
        try:
            async with self._slots:
                await asyncio.sleep(0)  # an agent that never waits must not starve the clock
                rollout = await self.outages.run(
                    partial(self._timed, tree, split, task, trial), task
                )
            self.store.save_rollout(rollout, self.budget.rollout_fee)
        finally:
            self._running.pop(scope).set_result(None)
        self._graded.append(rollout.graded)
        if self._graded.count(False) >= MOST_BROKEN_GRADES:
            require_graded([rollout])
        return rollout

    async def _timed(self, tree: str, split: Split, task: Task, trial: str) -> Rollout:
        started = time.monotonic()
        if not self._busy:
            self._busy_since = started
        self._busy += 1
        try:
            rollout = await self._roll_out(Rollout(tree, task.id, split, trial, False, 0.0), task)
        finally:
            self._busy -= 1
        now = time.monotonic()
        self.budget.timed_rollout(now - self._busy_since, now - started)
        self._busy_since = now
        return replace(rollout, seconds=now - started)

    async def _roll_out(self, blank: Rollout, task: Task) -> Rollout:
        secrets, started = self.store.secrets, time.monotonic()
        try:
            runs, caller, helper = await self._run_agent(blank, task)
        except GraderError as error:  # in one of the fitness's services
            return replace(blank, graded=False, feedback=scrub(clip(str(error), 2000), secrets))
        rollout = replace(
            blank,
            answers=[scrub(run.output, secrets) for run in runs],
            log=scrub("\n".join(run.log for run in runs if run.log), secrets),
            agent_seconds=time.monotonic() - started,
            tokens=caller.tokens + helper.tokens,
            calls=caller.calls,
            dollars=caller.dollars + helper.dollars + self.budget.rollout_fee,
        )
        dollars = caller.dollars + helper.dollars
        failure, work = runs[-1].failure, runs[-1].work
        refusal = f" A model request was refused: {caller.rejection}" if caller.rejection else ""
        if failure and not (work and work.tests):
            feedback = f"The agent gave no answer: {failure}.{refusal}"
            details = self.fitness.details_without_answer(task)
            rollout = replace(rollout, crashed=True, feedback=feedback, details=details)
        else:
            rollout, judge = await self._grade(rollout, task, work)
            dollars += judge.dollars
            if failure:  # What it had left in its workspace by then was tested all the same.
                feedback = f"The agent did not finish: {failure}.{refusal} {rollout.feedback}"
                crashed = rollout.graded and not rollout.passed
                rollout = replace(rollout, crashed=crashed, feedback=feedback)
        self.budget.priced_rollout(dollars)
        rollout = with_evidence(rollout, work, self.store)
        return replace(rollout, feedback=scrub(rollout.feedback, secrets))

    async def _run_agent(self, blank: Rollout, task: Task) -> tuple[list[Finished], Caller, Caller]:
        """Runs again after a lost launcher, or when the agent gave up on a delayed call.

        Replies that were already bought are replayed at once, so each rerun gets further.
        One that does not is the agent's own doing, and stands.
        """
        inputs, tree = self.fitness.inputs(task), blank.tree.removesuffix(AS_CONFIGURED)
        assigned = assignment(task, self.fitness.needs)
        furthest, idle_reruns = 0, 0
        while True:
            caller, helper = self._callers(blank, task, len(inputs))
            runs = []
            try:
                for text in inputs:
                    runs.append(await self.agent.run(tree, text, caller, assigned))
                    if runs[-1].failure:
                        break
                hung_up = await self.gateway.settle(caller.scope, helper.scope)
                if not (hung_up or caller.missed_a_reply) or idle_reruns >= IDLE_RERUNS:
                    return runs, caller, helper
            except LauncherLost:
                if idle_reruns >= IDLE_RERUNS:
                    raise
            idle_reruns += caller.calls + helper.calls <= furthest
            furthest = max(furthest, caller.calls + helper.calls)

    def _callers(self, blank: Rollout, task: Task, inputs: int) -> tuple[Caller, Caller]:
        """The agent's, and the one through which the fitness's services call their own models."""
        helper = Caller(self.gateway, f"service:{blank.scope}")

        def bound(service: Service) -> Callable[[str], Awaitable[str]]:
            return lambda text: service(text, task, helper)

        stand_in = not blank.tree.endswith(AS_CONFIGURED) and self.objective.candidate_model
        caller = Caller(
            self.gateway,
            blank.scope,
            roles=self.open_models - {"default"} if stand_in else self.open_models,
            fallback=stand_in or "default",
            # A shared reply comes at once, so whichever candidate ran second would seem faster.
            share=None if self.objective.minimize == "seconds" else _share(blank),
            max_calls=call_limit(self.config, "max_calls", task) * inputs,
            max_tokens=call_limit(self.config, "max_tokens", task) * inputs,
            services={name: bound(service) for name, service in self.services.items()},
        )
        return caller, helper

    async def _grade(
        self, rollout: Rollout, task: Task, work: Work | None = None
    ) -> tuple[Rollout, Caller]:
        """Grades a rollout. A grader that gave up on a delayed call runs again on its replies."""
        scope = f"grade:{rollout.scope}"
        new_judge = partial(Caller, self.gateway, scope, share=f"grade {_share(rollout)}")
        judge, fault = new_judge(), "it keeps hanging up before its model answers"
        needs, batch = self.fitness.needs, (rollout.tree, rollout.trial)
        trace = messages(self.store.calls.trace(rollout.scope)) if "trace" in needs else None
        for _ in range(GRADER_TRIES):
            grade: Grade | None = None
            try:
                with unpacked(work) as workspace:
                    more = {"trace": trace, "workspace": workspace, "work": work}
                    grade = await self.fitness.grade_replies(
                        task, rollout.answers, rollout.split, judge, batch, **more
                    )
            except (GraderError, RequestRejected) as error:
                fault = clip(str(error), 2000)
            if await self.gateway.settle(scope) or judge.missed_a_reply:
                judge = new_judge()
            elif grade:
                marks = {part.name: getattr(grade, part.name) for part in fields(grade)}
                return replace(rollout, **marks), judge
        return replace(rollout, graded=False, feedback=fault), judge


def shuffled(trees: Sequence[str], task: Task, trial: str) -> list[str]:
    """The distinct trees in an order that is drawn for each task, and the same after a restart."""
    distinct = list(dict.fromkeys(trees))
    random.Random(repr((distinct, task.id, trial))).shuffle(distinct)
    return distinct


def _share(rollout: Rollout) -> str:
    """The key under which candidates share deterministic calls. Two trials never share one."""
    return f"{rollout.trial} {rollout.task}" if rollout.trial else ""


def require_graded(rollouts: Sequence[Rollout]) -> None:
    for rollout in rollouts:
        if not rollout.graded:
            raise GraderError(
                f"The grader keeps failing. On task {rollout.task}: {rollout.feedback}"
            )
