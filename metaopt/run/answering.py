"""Running a version of the agent for its answers alone, as a search would, but with no grade."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from metaopt.concurrency import first
from metaopt.digests import digest
from metaopt.errors import InputError
from metaopt.evaluation.evaluator import AFRESH
from metaopt.fitness.base import Case
from metaopt.fitness.several import Several
from metaopt.fitness.system import GradingContext, Service
from metaopt.records import Grade, Rollout, Split, Task
from metaopt.run.baseline import take_baseline
from metaopt.run.engine import start_engine
from metaopt.run.project import Project, limits_for
from metaopt.run.runs import begin_run, open_run
from metaopt.search.gate import broken_baseline
from metaopt.store import RunFolder


class Ungraded(Several):
    """Keeps a project's graders and their models from the agent, and grades nothing."""

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        yield {}

    async def grade(self, case: Case) -> Grade:
        return Grade(False, 0.0)

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        return {}


@dataclass(frozen=True)
class JobProject(Project):
    apart: tuple[Path, ...] = ()

    def outputs(self) -> list[Path]:
        """What a job reads and writes is no part of the agent, wherever it lies."""
        return [*super().outputs(), *self.apart]


async def run_versions(
    project: Project, folder: RunFolder, repos: Sequence[Path], tasks: Mapping[Split, list[Task]]
) -> list[dict[str, Rollout]]:
    """The rollouts, by task, of the agent in each of `repos`. They are recorded in `folder`."""
    config, identity = project.config, project.identity()
    trial = AFRESH + digest([identity["agent"], identity["models"]])
    found = []
    with open_run(folder) as run:
        if not run.store.state.has_begun:
            begin_run(project, run)
        run.store.forget_crashed_rollouts()  # A missing package may be there by now.
        async with start_engine(project, run) as engine:
            evaluator = await engine.evaluator(limits_for(config.budget, config.models))
            for repo in repos:
                agent = config.agent.model_copy(update={"repo": repo.absolute()})
                version = replace(project, config=config.model_copy(update={"agent": agent}))
                tree, source = take_baseline(version, run.repo)
                rollouts = []
                for split, part in tasks.items():
                    running = evaluator.evaluate(tree, split, part, trial)
                    rollouts += await first(running, evaluator.budget.keep_time())
                if all(rollout.crashed for rollout in rollouts):
                    raise InputError(f"{repo}: {broken_baseline(rollouts[0], source.left_out)}")
                found.append({rollout.task: rollout for rollout in rollouts})
    return found
