"""Ranks models and exported candidates with a project's tasks, judges and budget."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from metaopt.coeval.families import family_of
from metaopt.coeval.ranking import Ranking, Response, Student, bare_answer, require_linked
from metaopt.coeval.settings import CoevalSettings, load_settings
from metaopt.coeval.teachers import spending
from metaopt.config import Config
from metaopt.digests import digest
from metaopt.errors import InputError
from metaopt.fitness.loading import make_parts
from metaopt.reasoning import without_reasoning
from metaopt.records import SPLITS, Rollout, Task
from metaopt.run.answering import Ungraded, run_versions
from metaopt.run.interrupts import run_to_end
from metaopt.run.jobs import ModelJob, run_job, within_budget
from metaopt.run.project import Project
from metaopt.store import RunFolder
from metaopt.tasks import write_rows

Answers = dict[str, Response]  # by task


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
        with within_budget():
            ran = run_to_end(run_versions(project, folder, list(map(Path, folders)), chosen))
        answers = dict(zip(folders, map(_responses, ran), strict=True))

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


def _responses(rollouts: Mapping[str, Rollout]) -> Answers:
    return {
        task: Response("" if r.crashed else without_reasoning(r.answers[0]), r.dollars)
        for task, r in rollouts.items()
    }
