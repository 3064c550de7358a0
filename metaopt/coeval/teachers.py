"""Has a project's teachers write its tasks, within its budget."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from metaopt.coeval.generation import TaskOptions, TaskRequest
from metaopt.coeval.settings import CoevalSettings, load_settings
from metaopt.coeval.task_spec import TaskSpec, propose_spec
from metaopt.config import Config, parse
from metaopt.digests import digest
from metaopt.errors import InputError
from metaopt.fitness.judges.asking import require_tables
from metaopt.run.jobs import ModelJob, run_job

T = TypeVar("T")


def plan_tasks(file: Path) -> TaskSpec:
    """The attributes and the rubric that `generate` would use. It does not pay for them again."""
    config, settings = load_settings(file)
    return _run_teachers(lambda job: propose_spec(settings, job.models), file, config, settings)


def generate_tasks(file: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    options = parse(TaskOptions, given, Path("generate"))
    config, settings = load_settings(file)
    request = TaskRequest.of(settings, config.tasks, options)
    updates_in_place = options.fresh_test and not options.output
    if not (options.force or updates_in_place) and (occupied := request.occupied()):
        raise InputError(f"{occupied[0]} exists. Pass --force to replace it, or use --output.")

    async def work(job: ModelJob) -> dict[str, Any]:
        return await request.write(job.models, job.workers) | spending(job)

    return _run_teachers(work, file, config, settings)


def spending(job: ModelJob) -> dict[str, Any]:
    unpriced = [role for role, provider in job.gateway.providers.items() if provider.price is None]
    return {"spent_dollars": job.store.spent().dollars, "unpriced": unpriced}


def _run_teachers(
    work: Callable[[ModelJob], Awaitable[T]], file: Path, config: Config, settings: CoevalSettings
) -> T:
    if not settings.description.strip():
        raise InputError(
            f'{file}: fitness.description: missing. Add `description = "..."` under [fitness],'
            " saying what the agent is given and what a good answer does."
        )
    if "teachers" in settings.model_fields_set or "default" not in config.models:
        require_tables("teachers", settings.teachers, config.models)
    name = f"coeval-generate-{digest(settings.description)}"
    return run_job(work, config, file.absolute().parent, name, settings.teachers)
