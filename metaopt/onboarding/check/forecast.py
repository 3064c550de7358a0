"""How far the budget goes, and how small a gain the test split can show."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from metaopt.config import BudgetConfig
from metaopt.onboarding.check.dry_run import DryRun
from metaopt.onboarding.check.evidence import evidence
from metaopt.run.least_budget import SECONDS, TURNS, dollars_per_edit, editing_roles
from metaopt.run.project import Project
from metaopt.search.pooled.pace import FIRST_PANEL, PANEL_SHARE
from metaopt.search.state import Search

LANES = 4  # edits in flight
# `pooled` gives a round from a few rollouts to a few sweeps of its panel, as their price justifies.
FEWEST_ROLLOUTS, MOST_SWEEPS = 10, 4
LIMITS = tuple(BudgetConfig.model_fields)
Amounts = Mapping[str, float]  # by limit


def forecast(
    project: Project, search: Search, dry_run: DryRun, limits: BudgetConfig
) -> dict[str, Any]:
    """The figures at the top are for the most rollouts that an edit is likely to take."""
    config, (train, val, test) = project.config, map(len, project.splits)
    latency, computing, pace = _seconds_per_rollout(search, dry_run)
    rollout = {"rollouts": 1, "edits": 0, "dollars": dry_run.dollars, "hours": pace / 3600}
    caps = limits.model_dump(exclude_none=True)
    edit_dollars = dollars_per_edit(project, search.evaluator.gateway)
    once, gate = val + 2 * test, val * (1 if project.is_repeatable else 2)
    fewest = most = config.search.batch + gate
    if config.search.strategy == "pooled":
        shares = [cap / rollout[n] * PANEL_SHARE for n, cap in caps.items() if rollout[n]]
        panel = int(min([train, FIRST_PANEL[1], *shares]))
        once += gate + panel
        fewest, most = FEWEST_ROLLOUTS, MOST_SWEEPS * panel + gate

    def spending(judging: int) -> dict[str, Any]:
        each = {name: judging * rollout[name] for name in LIMITS} | {"edits": 1}
        each["dollars"] += edit_dollars
        # An edit's steps follow one another, so a few lanes may leave workers idle.
        waves = 1 + math.ceil(judging / config.search.workers)
        chain = len(editing_roles(project)) * TURNS * SECONDS + waves * latency
        each["hours"] = max(each["hours"], chain / (config.search.iterations or LANES) / 3600)
        fixed = {name: once * rollout[name] for name in LIMITS}
        fixed["dollars"] += (val + test) * dry_run.reference_dollars
        return _within(caps, fixed, each)

    return {
        "dollars_per_rollout": dry_run.dollars,
        "seconds_per_rollout": latency,
        "own_seconds_per_rollout": computing,
        "dollars_per_edit": edit_dollars,
        **spending(most),
        "with_fewest_rollouts": spending(fewest),
        **evidence(project, dry_run.objective, dry_run.rollouts),
    }


def _within(caps: Amounts, once: Amounts, each: Amounts) -> dict[str, Any]:
    """What is spent when the first cap is reached, and which cap that is."""
    edits = {
        name: max((cap - once[name]) // each[name], 0) for name, cap in caps.items() if each[name]
    }
    limit = min(edits, key=edits.__getitem__, default=None)
    totals = {name: once[name] + edits[limit] * each[name] if limit else None for name in LIMITS}
    return {"first_limit": limit, **totals}


def _seconds_per_rollout(search: Search, dry_run: DryRun) -> tuple[float, float, float]:
    """How long one takes, its part outside model calls, and what one adds to a busy run."""
    alone, workers = dry_run.rollouts[-1], search.config.workers
    trace, providers = search.store.calls.trace, search.evaluator.gateway.providers
    computing = max(alone.seconds - sum(call.seconds for call in trace(alone.scope)), 0)
    # A call to a fitness's service has no provider. The calls that serve it are counted instead.
    scopes = [whose + r.scope for r in dry_run.rollouts for whose in ("", "grade:", "service:")]
    every = [call for scope in scopes for call in trace(scope) if call.role in providers]
    waiting = {
        role: sum(call.seconds for call in every if call.role == role) / len(dry_run.rollouts)
        for role in {call.role for call in every}
    }
    latency = min(computing + sum(waiting.values()), fmean(r.seconds for r in dry_run.rollouts))
    queues = [
        wait / (providers[role].model.concurrency or workers) for role, wait in waiting.items()
    ]
    return latency, computing, max(latency / workers, computing / (os.cpu_count() or 1), *queues)
