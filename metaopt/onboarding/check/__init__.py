"""A dry run: everything is started, a few train tasks are tried, and the night is forecast."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from metaopt.config import BudgetConfig, Config
from metaopt.onboarding.check.advice import advise
from metaopt.onboarding.check.cheats import find_cheats
from metaopt.onboarding.check.dry_run import NO_EDIT, try_baseline, try_editor_command
from metaopt.onboarding.check.editable import unread_files
from metaopt.onboarding.check.evidence import describe_evidence, describe_objective
from metaopt.onboarding.check.forecast import forecast
from metaopt.onboarding.check.own_models import try_own_models
from metaopt.onboarding.check.task_folders import check_task_folders
from metaopt.run.engine import start_engine
from metaopt.run.project import Project, limits_for
from metaopt.run.runs import commit_baseline, open_run
from metaopt.sandbox.agent import Agent
from metaopt.sandbox.janitor import temporary_folder
from metaopt.store import RunFolder

PATIENCE = 20.0  # seconds of outage; somebody is waiting


async def check_project(project: Project, count: int) -> dict[str, Any]:
    models = {
        role: model.model_copy(update={"patience": min(model.patience, PATIENCE)})
        for role, model in project.config.models.items()
    }
    config = project.config.model_copy(update={"models": models})
    project = replace(project, config=config, stored_splits=project.splits)
    limits = limits_for(config.budget, config.models)
    with temporary_folder("metaopt-check-") as root, open_run(RunFolder(root, "check")) as run:
        commit_baseline(project, run)
        async with start_engine(project, run) as engine:
            search = await engine.search(BudgetConfig(dollars=limits.dollars))
            gateway = search.evaluator.gateway
            folders = await check_task_folders(search)
            dry_run = await try_baseline(project, search, count)
            doubts = await try_own_models(project, gateway)
            expected = forecast(project, search, dry_run, limits)
            warnings = [*folders.warnings, *doubts, *advise(project, search, dry_run, expected)]
            warnings += await unread_files(project, search, dry_run)
            warnings += await find_cheats(search, dry_run.rollouts)
            editor = await try_editor_command(project, search, dry_run)
            if editor and editor.startswith(NO_EDIT):
                warnings.append("The editor command must leave its edit in the editable files.")
            return {
                "baseline": run.store.state.source.description,
                "files": len(run.repo.files(run.baseline.tree)),
                "editable": dry_run.editable,
                **_sandbox_used(search.evaluator.agent, config),
                "tasks": {name: len(tasks) for name, tasks in project.splits._asdict().items()},
                "task_folders": folders.counts,
                "rollouts": [asdict(rollout) for rollout in dry_run.rollouts],
                "answers": dry_run.answers(),
                "editor_command": editor,
                "strategy": config.search.strategy,
                "budget": limits.model_dump(),
                "forecast": expected,
                "objective": describe_objective(project, dry_run.objective),
                "evidence": describe_evidence(project, dry_run.objective, expected),
                "warnings": warnings,
                "dollars": run.store.spent().dollars,
            }


def _sandbox_used(agent: Agent, config: Config) -> dict[str, str | None]:
    """A callable has none, and on Ray each node chooses its own."""
    if sandbox := getattr(agent, "sandbox", None):
        return {"sandbox": sandbox.backend.isolation, "backend": sandbox.backend.name}
    unstated = "chosen by each node" if config.search.ray else "off"
    return {"sandbox": config.sandbox.isolation or unstated, "backend": None}
