"""Ranks models and exported candidates with a project's tasks, judges and budget."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from metaopt.coeval.families import family_of
from metaopt.coeval.ranking import Ranking, Response, Student, bare_answer, require_linked
from metaopt.coeval.settings import CoevalSettings, load_settings
from metaopt.coeval.teachers import spending
from metaopt.concurrency import first
from metaopt.config import Config
from metaopt.digests import digest
from metaopt.errors import InputError
from metaopt.evaluation.evaluator import AFRESH
from metaopt.fitness.base import Case
from metaopt.fitness.loading import make_parts
from metaopt.fitness.several import Several
from metaopt.fitness.system import GradingContext, Service
from metaopt.reasoning import without_reasoning
from metaopt.records import SPLITS, Grade, Split, Task
from metaopt.run.baseline import take_baseline
from metaopt.run.engine import start_engine
from metaopt.run.interrupts import run_to_end
from metaopt.run.jobs import ModelJob, run_job
from metaopt.run.project import Project, limits_for
from metaopt.run.runs import begin_run, open_run
from metaopt.search.gate import broken_baseline
from metaopt.store import RunFolder
from metaopt.tasks import write_rows

Answers = dict[str, Response]  # by task


class Ungraded(Several):
    """Keeps the graders from the agent, and leaves the judging to the ranking."""

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        yield {}

    async def grade(self, case: Case) -> Grade:
        return Grade(False, 0.0)


def rank_students(file: Path, names: Sequence[str], split: str | None) -> dict[str, Any]:
    """Rank [models] tables, and folders that hold a version of the agent."""
    if split not in (None, *SPLITS, "all"):
        raise InputError(f"split: should be train, val, test or all, not {split!r}.")
    config, settings = load_settings(file)
    root = file.absolute().parent
    folders = _folders(names, config)
    # A candidate was chosen for its train and val scores, so only test is fair to the others.
    split = split or ("test" if folders else "all")
    fitness = Ungraded(make_parts(config.fitness, file), root)
    splits = fitness.load_splits(config.tasks)
    project = Project(file, config, fitness, splits) if folders else None
    splits = project.splits if project else splits
    chosen = {name: getattr(splits, name) for name in SPLITS if split in (name, "all")}
    tasks = [task for part in chosen.values() for task in part]
    if any(len(fitness.inputs(task)) > 1 for task in tasks):
        raise InputError("A ranking takes one answer to a task, and these tasks ask for several.")
    reachable = settings.students(fitness.config_of(fitness.part_of_kind("coeval"), config).models)
    writers = {name: reachable if name in folders else [name] for name in names}
    panels = {name: settings.panel(config.models, roles) for name, roles in writers.items()}
    require_linked(list(panels.values()))
    folder = RunFolder(root, f"coeval-rank-{digest([task.row() for task in tasks])}")
    answers = {}
    if project:
        answers = run_to_end(_run_candidates(project, folder, folders, chosen))

    async def work(job: ModelJob) -> dict[str, Any]:
        respond = partial(_respond, job, settings, answers)
        students = [
            Student(name, _family(config, writers[name]), panel, partial(respond, name))
            for name, panel in panels.items()
        ]
        ranking = Ranking(settings, config.models, students, tasks)
        standings, rows = await ranking.run(job.models, job.workers)
        write_rows(rows, scores := folder.make("analysis") / "scores.jsonl")
        return {"split": split, **standings, **spending(job), "scores": str(scores)}

    judges = {judge for panel in panels.values() for judge in panel.judges}
    return run_job(work, config, root, folder.name, judges.union(*writers.values()))


def _folders(names: Sequence[str], config: Config) -> list[str]:
    if len(set(names)) < max(len(names), 2):
        raise InputError("Name two students or more, each once.")
    folders = [name for name in names if name not in config.models]
    for name in folders:
        if not Path(name).is_dir():
            raise InputError(
                f"{name} is neither a [models] table ({', '.join(config.models)}) nor a folder."
                " `metaopt export --dir DIR` writes a candidate to a folder."
            )
    return folders


def _family(config: Config, roles: Sequence[str]) -> str:
    """An agent counts as of its default model's family."""
    role = "default" if "default" in roles else next(iter(roles), None)
    return family_of(config.models[role]) if role else ""


async def _respond(
    job: ModelJob, settings: CoevalSettings, answers: Mapping[str, Answers], name: str, task: Task
) -> Response:
    if name in answers:
        return answers[name][task.id]
    caller = job.models(f"answer:{name}:{task.id}")
    return Response(await bare_answer(caller, name, settings, task), caller.dollars)


async def _run_candidates(
    project: Project, folder: RunFolder, names: Sequence[str], tasks: Mapping[Split, list[Task]]
) -> dict[str, Answers]:
    """Run each folder's agent in the project's sandbox, exactly as a search would."""
    config, identity = project.config, project.identity()
    trial = AFRESH + digest([identity["agent"], identity["models"]])
    answers: dict[str, Answers] = {}
    with open_run(folder) as run:
        if not run.store.state.has_begun:
            begin_run(project, run)
        async with start_engine(project, run) as engine:
            evaluator = await engine.evaluator(limits_for(config.budget, config.models))
            for name in names:
                agent = config.agent.model_copy(update={"repo": Path(name).absolute()})
                version = replace(project, config=config.model_copy(update={"agent": agent}))
                tree, source = take_baseline(version, run.repo)
                rollouts = []
                for split, part in tasks.items():
                    running = evaluator.evaluate(tree, split, part, trial)
                    rollouts += await first(running, evaluator.budget.keep_time())
                if all(rollout.crashed for rollout in rollouts):
                    raise InputError(f"{name}: {broken_baseline(rollouts[0], source.left_out)}")
                answers[name] = {
                    r.task: Response(
                        "" if r.crashed else without_reasoning(r.answers[0]), r.dollars
                    )
                    for r in rollouts
                }
    return answers
