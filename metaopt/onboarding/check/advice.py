"""What a dry run shows that would waste a run, each with its fix."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from metaopt.formatting import count
from metaopt.onboarding.check.dry_run import DryRun
from metaopt.onboarding.check.evidence import weak_evidence
from metaopt.reasoning import without_reasoning
from metaopt.records import Rollout, as_text
from metaopt.run.least_budget import editing_roles
from metaopt.run.project import Project, limits_for
from metaopt.search.state import Search

FEW_EDITS = 5
SLOW_START = 2.0  # seconds


def advise(
    project: Project, search: Search, dry_run: DryRun, forecast: Mapping[str, Any]
) -> Iterator[str]:
    yield from _on_wiring(search, dry_run)
    yield from _on_results(project, dry_run)
    yield from _on_config(project, search)
    yield from _on_forecast(project, forecast)
    yield from weak_evidence(dry_run.objective, forecast)


def _on_wiring(search: Search, dry_run: DryRun) -> Iterator[str]:
    def behaviour(rollout: Rollout) -> str:
        """What it asked of models, or else what it answered."""
        requests = [call.request for call in search.store.calls.trace(rollout.scope)]
        return as_text(requests or rollout.answers)

    answered = [rollout for rollout in dry_run.rollouts if not rollout.crashed]
    calling = [rollout for rollout in answered if rollout.calls]
    if search.evaluator.open_models and not calling:
        yield (
            "The agent made no model call through the gateway. If it should, it must take its"
            " address and key from the environment, as the vendors' SDKs do: OPENAI_BASE_URL,"
            " ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL."
        )
    if len(calling) > 1 and len(set(map(behaviour, calling))) == 1:
        yield (
            "The agent sent the same request for every task, so it seems not to read its input. A"
            ' command gets it on stdin; to make it an argument, end the command with "$(cat)".'
        )
    if any(a.answers != b.answers for a, b in zip(dry_run.rollouts, dry_run.again, strict=False)):
        yield "The agent gave two answers for one task. Remove `repeatable = true`."


def _on_results(project: Project, dry_run: DryRun) -> Iterator[str]:
    rollouts = dry_run.rollouts
    if crashed := [rollout for rollout in rollouts if rollout.crashed]:
        last_line = crashed[0].log.strip().rpartition("\n")[2][:200]
        yield f"The agent gave no answer on {len(crashed)} of {len(rollouts)} tasks. {last_line}"
    if len(rollouts) > 1 and not any(map(dry_run.objective.can_improve, rollouts)):
        yield (
            "Every task tried passed, and a run learns from failures. See whether enough tasks"
            " fail, with `metaopt check --rollouts 30`."
        )
    if not any(rollout.passed for rollout in rollouts):
        yield (
            "No task tried passed. Compare the answers with the expected ones: if they are right,"
            " fix tasks.columns or [fitness]. If the tasks are only hard, go on."
        )
    buried = [
        as_text(task.expected).casefold() in without_reasoning("".join(rollout.answers)).casefold()
        for task, rollout in zip(dry_run.tasks, rollouts, strict=True)
        if not rollout.passed
    ]
    if project.config.fitness.kind == "exact" and 2 * sum(buried) > len(rollouts):
        yield (
            "Most answers hold the expected text and still fail, so a run would mostly fix their"
            ' form. If that is not the aim, use fitness.extract, normalize or kind = "contains".'
        )


def _on_config(project: Project, search: Search) -> Iterator[str]:
    for role, provider in search.evaluator.gateway.providers.items():
        if provider.price is None:
            yield (
                f"The price of models.{role} is not known, so dollars leave it out. Add its"
                " `price = { input = 0, output = 0 }`, in dollars per million tokens."
            )
    if None in editing_roles(project):
        yield "The editor command pays for its own model, which dollars leave out."
    yield from project.key_notes()
    for table in ("agent", "editor"):
        if unset := [name for name in project.grants(table).env if name not in os.environ]:
            yield f"{table}.env grants {', '.join(unset)}, which this shell has not exported."
    if not project.notes.exists():
        yield f"There is no {project.notes.name}: write your goal and constraints there."


def _on_forecast(project: Project, forecast: Mapping[str, Any]) -> Iterator[str]:
    config = project.config
    at_best = forecast["with_fewest_rollouts"]
    limit, edits = at_best["first_limit"], at_best["edits"]
    if limit is None:
        yield "Nothing in [budget] would end this run. Add `hours` or `edits`."
    elif limit != "edits" and edits < FEW_EDITS:
        yield (
            f"After the baseline and the final test, budget.{limit} is enough to judge"
            f" {count(int(edits), 'edit')}. Raise it."
        )
    if forecast["dollars"] and not limits_for(config.budget, config.models).dollars:
        yield "Nothing caps the cost, which may pass the forecast. Set budget.dollars."
    computing, command = forecast["own_seconds_per_rollout"], config.agent.command or ""
    if computing > SLOW_START and command.startswith("python"):
        yield (
            f"A rollout spends {computing:.0f} s outside model calls. If that is imports, name a"
            " function in agent.entry instead of the command: its imports are paid for once."
        )
