"""A whole run: the baseline, the search, and the final test."""

from __future__ import annotations

import asyncio
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import chain

from metaopt.concurrency import first
from metaopt.config import BudgetConfig
from metaopt.errors import (
    BudgetExhausted,
    BudgetTooSmall,
    GraderError,
    MetaoptError,
    OutageError,
    ProviderError,
)
from metaopt.formatting import count
from metaopt.records import Candidate
from metaopt.report.model.record import Record
from metaopt.report.views import write_diffs, write_history, write_views
from metaopt.run.activity import ActivityLog
from metaopt.run.engine import start_engine
from metaopt.run.least_budget import LeastBudget
from metaopt.run.objectives import announce
from metaopt.run.openings import looks_elsewhere, open_test
from metaopt.run.patience import watch_for_outages
from metaopt.run.project import Project, limits_for
from metaopt.run.runs import WritableRun, choose_run
from metaopt.search import final
from metaopt.search.expelling import expel
from metaopt.search.gate import probe_baseline
from metaopt.search.must_pass import Required
from metaopt.search.recovery import run_strategy
from metaopt.search.state import Search
from metaopt.store import RunFolder
from metaopt.store.activity import ACTIVITY
from metaopt.store.state import Finalist

log = logging.getLogger("metaopt")

Watcher = Callable[[Search, str], None]  # called every second with the search and its phase
FIRST_HISTORY, HISTORY_EVERY = 10, 60  # seconds
STOP_REASONS = {
    ProviderError: "provider",
    OutageError: "outage",
    BudgetTooSmall: "budget",
    GraderError: "grader",
    asyncio.CancelledError: "interrupted",
}


async def optimize_project(project: Project, new: bool, watch: Watcher | None = None) -> RunFolder:
    limits = limits_for(project.config.budget, project.config.models)
    with choose_run(project, new) as run:
        store, state, project = run.store, run.store.state, project.as_in(run.store)
        if state.status == "finished" and not _raised(state.limits or {}, limits):
            log.info(
                "Run %s is finished. Raise its [budget] to extend it, or use --new.",
                run.folder.name,
            )
            return run.folder
        least = LeastBudget(project, limits, store)
        least.require_declared()
        verb = "Continuing" if state.status else "Starting"
        log.info("%s run %s. %s", verb, run.folder.name, describe_limits(project, limits))
        announce(state.objective, project.splits)
        for note in project.key_notes():
            log.warning("%s", note)
        if not state.status and (looks := looks_elsewhere(run.folder, store) + len(state.tested)):
            log.info("Earlier runs opened these test tasks %s.", count(looks, "time"))
        _mark_running(project, run, limits)
        try:
            async with start_engine(project, run) as engine:
                search = await engine.search(limits)
                watch_for_outages(project.config, search.evaluator, chain(*project.splits))
                await first(_search_and_test(search, run, least), _keep_watch(search, run, watch))
                if watch:
                    watch(search, "done")
        except BaseException as error:
            with suppress(sqlite3.Error), store.atomic():
                state.status = "stopped"
                known = (STOP_REASONS[kind] for kind in type(error).mro() if kind in STOP_REASONS)
                state.stop_reason = next(known, "error")
                state.error = str(error) if isinstance(error, MetaoptError) else None
            raise
        finally:
            with suppress(OSError, sqlite3.Error):  # views can be rebuilt; a full disk is told once
                write_views(run.folder)
        return run.folder


async def _search_and_test(search: Search, run: WritableRun, least: LeastBudget) -> None:
    """A finalist that breaks a must-pass task is expelled, and the search then goes on."""
    store, state = search.store, search.store.state
    while True:
        finalist = state.finalist or await _find_finalist(search, run, least)
        result, broken = None, list[Required]()
        if search.splits.test and finalist.tree != state.reference:
            trees = state.reference, finalist.tree
            result, broken = await final.compare(
                search.evaluator, *trees, search.splits, state.looks
            )
        if not (broken and await expel(search, Candidate(finalist.id, finalist.tree), broken[0])):
            break
        log.warning("The final test found a must-pass task broken, so its cause is taken out.")
        if result:
            state.comparisons = {**state.comparisons, finalist.tree: result}
    with store.atomic():
        state.result, state.stop_reason, state.status = result, finalist.stop_reason, "finished"


async def _find_finalist(search: Search, run: WritableRun, least: LeastBudget) -> Finalist:
    store, state, budget = search.store, search.store.state, search.budget
    try:
        reason = await first(_search(search, least), budget.keep_time())
    except BudgetExhausted as end:
        reason = end.limit
    search.evaluator.outages.require_none()
    await search.evaluator.gateway.drain()
    least.require_judged(reason, search)
    best = search.population.leader
    with store.atomic():
        state.finalist = finalist = Finalist(best.id, best.tree, reason)
        if search.splits.test and best.tree != state.reference:
            open_test(run.folder, store, best.tree)
    return finalist


async def _search(search: Search, least: LeastBudget) -> str:
    final.keep_back(search.evaluator, search.splits)
    if not search.population.members:
        await probe_baseline(search)
    await least.require_measured(search)
    final.keep_back_repeats(search.evaluator, search.splits)
    return await run_strategy(search)


async def _keep_watch(search: Search, run: WritableRun, watch: Watcher | None) -> None:
    written, due = 0, time.monotonic() + FIRST_HISTORY
    activity = ActivityLog(search)
    while True:
        members = len(search.population.members)
        phase = "test" if run.store.state.finalist else "search" if members else "baseline"
        activity.note(phase)
        if watch:
            watch(search, phase)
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
        store.save(ACTIVITY, None)


def _raised(before: Mapping[str, float | None], now: BudgetConfig) -> bool:
    def cap(value: float | None) -> float:
        return math.inf if value is None else value

    return any(cap(value) > cap(before.get(name)) for name, value in now.model_dump().items())


def describe_limits(project: Project, limits: BudgetConfig) -> str:
    stated = project.config.budget.model_dump()
    caps = [
        (f"${value:g}" if name == "dollars" else f"{value:g} {name}")
        + (" (a default)" if stated[name] is None else "")
        for name, value in limits.model_dump().items()
        if value is not None
    ]
    train, val, test = map(len, project.splits)
    return f"Tasks: {train} train, {val} val, {test} test. Budget: {', '.join(caps)}."
