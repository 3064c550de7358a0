"""A dry run: everything is started, a few train tasks are tried, and the night is forecast."""

from __future__ import annotations

import math
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from metaopt.config import BudgetConfig
from metaopt.errors import InputError, RequestRejected
from metaopt.evaluation.evaluator import AFRESH, require_graded
from metaopt.gateway import Caller
from metaopt.gateway.prices import FREE
from metaopt.mutation.conversation import Abilities
from metaopt.project.definition import OWN_ROLES, Project, limits_for
from metaopt.project.engine import start_engine
from metaopt.project.runs import open_run, pin
from metaopt.records import Rollout
from metaopt.search.gate import broken_baseline
from metaopt.search.state import Search
from metaopt.stats import smallest_detectable_gain
from metaopt.store import RunFolder

PATIENCE = 20.0  # seconds of outage; somebody is waiting
# One role's share of an edit, as a guess: several turns over the traces and the files.
TURNS, TOKENS_READ, TOKENS_WRITTEN, SECONDS = 4, 12_000, 700, 10.0


async def check_project(project: Project, count: int) -> dict[str, Any]:
    config = project.config
    limits = limits_for(config.budget, config.models)
    with tempfile.TemporaryDirectory() as root, open_run(RunFolder(Path(root), "check")) as run:
        pin(project, run)
        async with start_engine(project, run) as engine:
            search = await engine.search(BudgetConfig(dollars=limits.dollars))
            for provider in search.evaluator.gateway.providers.values():
                patience = min(provider.model.patience, PATIENCE)
                provider.model = provider.model.model_copy(update={"patience": patience})
            tasks, tree = project.splits.train[:count], run.baseline.tree
            rollouts = await search.evaluate(tree, tasks, "check")
            require_graded(rollouts)
            if all(rollout.crashed for rollout in rollouts):
                raise broken_baseline(rollouts[0], run.store.get("source")["left_out"])
            again = await search.evaluate(
                tree, tasks[:2] * config.agent.repeatable, f"{AFRESH}check"
            )
            await _greet_own_models(project, search)
            files = run.vault.files(tree)
            return {
                "baseline": run.store.get("source")["description"],
                "files": len(files),
                "editable": [path for path in files if not search.bench.rules.why_not(path)],
                "sandbox": config.sandbox.isolation,
                "tasks": {name: len(tasks) for name, tasks in project.splits._asdict().items()},
                "rollouts": [asdict(rollout) for rollout in rollouts],
                "budget": limits.model_dump(),
                "forecast": _forecast(project, search, rollouts, limits),
                "warnings": _warnings(project, search, rollouts, again),
                "dollars": run.store.spent().dollars,
            }


def _own_roles(project: Project) -> list[str]:
    if "code" not in project.mutations:
        return []
    outside = project.config.editor.command
    return [role for role in OWN_ROLES if role in project.config.models or not outside]


async def _greet_own_models(project: Project, search: Search) -> None:
    """A wrong key or name would otherwise show only after the baseline was paid for."""
    gateway = search.evaluator.gateway
    for role in _own_roles(project):
        if role in gateway.providers or "default" in gateway.providers:
            if gateway.provider(role).model.local:
                continue
            try:
                await Caller(gateway, role).chat(role, [{"role": "user", "content": "Reply: OK"}])
            except RequestRejected as refusal:
                raise InputError(
                    f"{project.file}: the {role}'s model refuses requests: {refusal}"
                ) from None


def _forecast(
    project: Project, search: Search, rollouts: list[Rollout], limits: BudgetConfig
) -> dict[str, Any]:
    """As if every edit went to the gate. Pooled screening tries more edits for the same spend."""
    config, (_, val, test) = project.config, map(len, project.splits)
    gateway, workers = search.evaluator.gateway, config.search.workers
    slots = min([workers, *(p.model.concurrency or workers for p in gateway.providers.values())])
    waves = math.ceil(len(rollouts) / slots)  # the tries queued behind one another too
    seconds = (
        max(r.seconds for r in rollouts) / waves
        if waves > 1
        else fmean(r.seconds for r in rollouts)
    )
    rollout = {
        "rollouts": 1,
        "dollars": search.budget.rollout_dollars.value,
        "hours": seconds / slots / 3600,
    }
    edit = {"edits": 1.0, "dollars": 0.0, "hours": 0.0}
    for role in _own_roles(project):
        provider = gateway.provider(role if "default" in gateway.providers else "editor")
        price, room = provider.price or FREE, Abilities.of(role, provider.model).room
        read = min(TOKENS_READ, room // 4)
        edit["dollars"] += TURNS * (read * price.input + TOKENS_WRITTEN * price.output) / 1e6
        edit["hours"] += TURNS * SECONDS / 3600 / min(slots, 4)
    judging = config.search.batch + val * (1 if config.agent.repeatable else 2)
    names = ("rollouts", "edits", "dollars", "hours")
    fixed = {name: (val + 2 * test) * rollout.get(name, 0) for name in names}
    each = {name: edit.get(name, 0) + judging * rollout.get(name, 0) for name in names}
    affordable = {
        name: max((cap - fixed[name]) // each[name], 0)
        for name, cap in limits.model_dump().items()
        if cap is not None and each[name]
    }
    limit = min(affordable, key=affordable.__getitem__, default=None)
    rate = (sum(r.passed for r in rollouts) + 1) / (len(rollouts) + 2)
    return {
        "dollars_per_rollout": rollout["dollars"],
        "seconds_per_rollout": seconds,
        "first_limit": limit,
        **{name: fixed[name] + affordable[limit] * each[name] if limit else None for name in names},
        "smallest_detectable_gain": smallest_detectable_gain(test, rate),
    }


def _warnings(
    project: Project, search: Search, tried: list[Rollout], again: list[Rollout]
) -> list[str]:
    providers = search.evaluator.gateway.providers
    found = [
        f"The price of models.{role} is not known, so dollars leave it out. Add its `price`."
        for role, provider in providers.items()
        if provider.price is None
    ]
    if any(first.answers != second.answers for first, second in zip(tried, again, strict=False)):
        found.append("The agent is declared repeatable, but gave two answers for one task.")
    if providers and not any(rollout.calls for rollout in tried):
        found.append(
            "The agent made no model call through the gateway. If it should, it must take its"
            " address and key from OPENAI_BASE_URL and OPENAI_API_KEY."
        )
    if not project.notes.exists():
        found.append(f"There is no {project.notes.name}: write your goal and constraints there.")
    return found
