"""A whole run: the baseline, the search, and the final test."""

from __future__ import annotations

import asyncio
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module

from metaopt.concurrency import first
from metaopt.config import BudgetConfig
from metaopt.errors import BudgetExhausted, GraderError, InputError, MetaoptError, ProviderError
from metaopt.report.model.record import Record
from metaopt.report.views import write_diffs, write_history, write_views
from metaopt.run.engine import start_engine
from metaopt.run.project import Project, limits_for
from metaopt.run.runs import WritableRun, choose_run
from metaopt.search import final
from metaopt.search.gate import probe_baseline
from metaopt.search.state import Search
from metaopt.store import RunFolder
from metaopt.store.state import Finalist

log = logging.getLogger("metaopt")

Watcher = Callable[[Search, str], None]  # called every second with the search and its phase
FIRST_HISTORY, HISTORY_EVERY = 10, 60  # seconds
STOP_REASONS = {
    ProviderError: "provider",
    GraderError: "grader",
    asyncio.CancelledError: "interrupted",
}


async def optimize_project(project: Project, new: bool, watch: Watcher | None = None) -> RunFolder:
    limits = limits_for(project.config.budget, project.config.models)
    _check_rollouts(project, limits)
    with choose_run(project, new) as run:
        store, state, project = run.store, run.store.state, project.as_in(run.store)
        if state.status == "finished" and not _raised(state.limits or {}, limits):
            log.info(
                "Run %s is finished. Raise its [budget] to extend it, or use --new.",
                run.folder.name,
            )
            return run.folder
        verb = "Continuing" if state.status else "Starting"
        log.info("%s run %s. %s", verb, run.folder.name, describe_limits(project, limits))
        _mark_running(project, run, limits)
        try:
            async with start_engine(project, run) as engine:
                search = await engine.search(limits)
                await first(_search_and_test(search), _keep_watch(search, run, watch))
                if watch:
                    watch(search, "done")
        except BaseException as error:
            with suppress(sqlite3.Error), store.atomic():
                state.status = "stopped"
                state.stop_reason = STOP_REASONS.get(type(error), "error")
                state.error = str(error) if isinstance(error, MetaoptError) else None
            raise
        finally:
            with suppress(OSError, sqlite3.Error):  # views can be rebuilt; a full disk is told once
                write_views(run.folder)
        return run.folder


async def _search_and_test(search: Search) -> None:
    store, population, test = search.store, search.population, search.splits.test
    state = store.state
    if not (finalist := state.finalist):
        search.budget.kept_back = 2 * len(test)
        try:
            reason = await first(_search(search), search.budget.keep_time())
        except BudgetExhausted as end:
            reason = end.limit
        await search.evaluator.gateway.drain()
        best = population.leader
        with store.atomic():
            state.finalist = finalist = Finalist(best.id, best.tree, reason)
            if test and population.members:
                state.open_test(best.tree)
    trees, looks = (population.baseline.tree, finalist.tree), len(state.tested)
    result = await final.compare(search.evaluator, *trees, test, looks) if looks else None
    with store.atomic():
        state.result, state.stop_reason, state.status = result, finalist.stop_reason, "finished"


async def _search(search: Search) -> str:
    if not search.population.members:
        await probe_baseline(search)
    reason: str = await import_module(f"metaopt.search.{search.config.strategy}").run(search)
    return reason


async def _keep_watch(search: Search, run: WritableRun, watch: Watcher | None) -> None:
    written, due = 0, time.monotonic() + FIRST_HISTORY
    while True:
        members = len(search.population.members)
        if watch:
            watch(
                search, "test" if run.store.state.finalist else "search" if members else "baseline"
            )
        if members > written:
            write_diffs(run.folder, run.store, run.repo)
            written = members
        if time.monotonic() > due:
            write_history(Record(run.folder, run.store))
            due = time.monotonic() + HISTORY_EVERY
        await asyncio.sleep(1)


def _mark_running(project: Project, run: WritableRun, limits: BudgetConfig) -> None:
    store, state = run.store, run.store.state
    store.secrets.update(project.secrets())
    with store.atomic():
        if state.status == "finished":
            state.finalist, state.result = None, None
        state.config, state.limits = project.config.model_dump(mode="json"), limits.model_dump()
        state.status, state.stop_reason, state.error = "running", None, None


def _raised(before: Mapping[str, float | None], now: BudgetConfig) -> bool:
    def cap(value: float | None) -> float:
        return math.inf if value is None else value

    return any(cap(value) > cap(before.get(name)) for name, value in now.model_dump().items())


def _check_rollouts(project: Project, limits: BudgetConfig) -> None:
    """Refuses a rollout budget that is too small, before anything is spent."""
    val, test = len(project.splits.val), len(project.splits.test)
    fixed = val + 2 * test
    one_edit = project.config.search.batch + val * (1 if project.config.agent.repeatable else 2)
    if limits.rollouts is None or limits.rollouts >= fixed + one_edit:
        return
    needs = f"the baseline and the final test take {fixed}, and judging one edit {one_edit} more"
    if limits.rollouts < fixed:
        raise InputError(f"{project.file}: budget.rollouts: {limits.rollouts} is too few; {needs}.")
    log.warning("budget.rollouts = %d barely covers the baseline: %s.", limits.rollouts, needs)


def describe_limits(project: Project, limits: BudgetConfig) -> str:
    caps = [
        f"${value:g}" if name == "dollars" else f"{value:g} {name}"
        for name, value in limits.model_dump().items()
        if value is not None
    ]
    origin = "" if limits == project.config.budget else " (a default; set [budget] to change it)"
    train, val, test = map(len, project.splits)
    return f"Tasks: {train} train, {val} val, {test} test. Budget: {', '.join(caps)}{origin}."
