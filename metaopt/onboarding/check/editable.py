"""Whether the agent reads its editable files at all."""

from __future__ import annotations

from collections.abc import Iterator

from metaopt.gateway.transcript import read_call
from metaopt.onboarding.check.dry_run import DryRun
from metaopt.records import Rollout
from metaopt.run.project import Project
from metaopt.search.state import Search

MOST_TRIED = 4  # tasks; a file may matter only to some kinds of task


async def unread_files(project: Project, search: Search, dry_run: DryRun) -> list[str]:
    """A warning if emptying them changes nothing, and if any change would have been seen."""
    repo, baseline = search.repo, search.population.baseline.tree
    emptied = repo.tree(dict.fromkeys(dry_run.editable, repo.blob(b"")), baseline)
    pairs = zip(dry_run.tasks, dry_run.rollouts, strict=True)
    for task, before in [pair for pair in pairs if not pair[1].crashed][:MOST_TRIED]:
        if _may_call_unseen(project, before):
            return []
        (after,) = await search.evaluate(emptied, [task], "check")
        if after.crashed or not _did_the_same(search, before, after):
            return []
    return [
        "With every editable file emptied, the agent did just the same, so edits may change"
        " nothing. Check agent.editable, and that it does not run an installed copy of itself."
    ]


def _may_call_unseen(project: Project, rollout: Rollout) -> bool:
    """A model that is called past the gateway may give one answer to two different requests."""
    is_open = project.config.agent.network or project.config.sandbox.isolation == "off"
    return bool(project.own_keys("agent")) or (is_open and not rollout.calls)


def _did_the_same(search: Search, *rollouts: Rollout) -> bool:
    traces = [search.store.calls.trace(rollout.scope) for rollout in rollouts]
    if any(len(trace) < r.calls for trace, r in zip(traces, rollouts, strict=True)):
        return False  # A request that was refused is in no trace.
    if not _equal([call.request for call in trace] for trace in traces):
        return False
    # Where the model said the same too, another answer is the agent's own doing.
    has_same_replies = _equal([read_call(call).received for call in trace] for trace in traces)
    return not has_same_replies or _equal((r.answers, r.score) for r in rollouts)


def _equal(values: Iterator[object]) -> bool:
    first = next(values)
    return all(value == first for value in values)
