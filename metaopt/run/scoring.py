"""Scores a run's candidates outside its search, and counts every look at the test split."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from metaopt.callables import stable_identities
from metaopt.concurrency import first
from metaopt.config import BudgetConfig
from metaopt.digests import digest
from metaopt.errors import BudgetExhausted, InputError, MetaoptError
from metaopt.evaluation import Evaluator
from metaopt.evaluation.evaluator import require_graded
from metaopt.fitness.system import GRADING_VERSION
from metaopt.formatting import SHORT, count
from metaopt.records import Candidate, Rollout, Split, Task
from metaopt.report.model.commands import command
from metaopt.report.model.record import Record, read_run
from metaopt.report.views import write_views
from metaopt.run.engine import start_engine
from metaopt.run.held_out import overlap
from metaopt.run.interrupts import run_to_end
from metaopt.run.openings import open_test
from metaopt.run.patience import watch_for_outages
from metaopt.run.project import Project, limits_for
from metaopt.run.runs import WritableRun, changed_scoring, open_run
from metaopt.search import final
from metaopt.stats import paired_gain, rate_interval
from metaopt.store import Key, RunFolder
from metaopt.store.state import PairedResult

T = TypeVar("T")
log = logging.getLogger("metaopt")

TRIAL = "eval"


@dataclass(frozen=True)
class Scorer:
    project: Project
    run: WritableRun
    evaluator: Evaluator

    async def compare(
        self, sides: Sequence[Candidate], split: Split, tasks: Sequence[Task], trial: str = TRIAL
    ) -> list[list[Rollout]]:
        for side in dict.fromkeys(sides):
            recorded = [self.evaluator.recorded(side.tree, split, task, trial) for task in tasks]
            if missing := recorded.count(None):
                log.info("Running %s on %s.", side.id[:SHORT], count(missing, "task"))
        rollouts = await self.evaluator.compare([side.tree for side in sides], split, tasks, trial)
        require_graded([*chain(*rollouts)])
        return rollouts

    async def test(self, record: Record, candidate: Candidate) -> PairedResult:
        """Compares a candidate with the baseline on test. A repeat is free, and is no new look."""
        state, tasks = self.run.store.state, self.project.splits.test
        known = record.comparison(candidate)
        if known and known.tasks == len(tasks):
            return known
        # The baseline is part of every comparison, so after one it has nothing new to show.
        seen = candidate.tree == record.baseline.tree and state.result
        folder, store = self.run.folder, self.run.store
        look = state.looks if seen else open_test(folder, store, candidate.tree, again=bool(known))
        log.info("Comparing %s with the baseline on the test split.", candidate.id[:SHORT])
        trees = record.baseline.tree, candidate.tree
        result = await final.compare(self.evaluator, *trees, tasks, look)
        if not result:
            raise BudgetExhausted("dollars")
        state.comparisons = {**state.comparisons, candidate.tree: result}
        return result


@contextmanager
def reopened(project: Project, folder: RunFolder) -> Iterator[tuple[WritableRun, Record]]:
    """The run, for more rollouts, provided that they would be comparable with its own."""
    with stable_identities(), open_run(folder) as run:
        record, before = Record(folder, run.store), run.store.spent()
        if changed := changed_scoring(project, run.store):
            raise InputError(
                f"Since run {folder.name}, {' and '.join(changed)} changed, so new scores would"
                " not be comparable with its own. Undo that (give the same --model, if the run"
                f" had one), or use `{command(folder.name, 'eval', '--tasks', 'FILE')}`."
            )
        run.store.state.grading_version = GRADING_VERSION
        try:
            yield run, record
        finally:
            now, earlier = run.store.spent(), run.store.state.spent_afterwards or {}
            if now.rollouts > before.rollouts:
                extra = {
                    name: earlier.get(name, 0) + getattr(now, name) - getattr(before, name)
                    for name in ("rollouts", "dollars")
                }
                run.store.state.spent_afterwards = extra
    with suppress(OSError):
        write_views(folder)


def with_scorer(project: Project, run: WritableRun, work: Callable[[Scorer], Awaitable[T]]) -> T:
    """The run's own budget is usually spent, so each command may spend its dollars anew."""
    allowed = limits_for(project.config.budget, project.config.models).dollars
    limits = BudgetConfig(dollars=allowed and allowed + run.store.spent().dollars)

    async def main() -> T:
        async with start_engine(project, run) as engine:
            evaluator = await engine.evaluator(limits)
            watch_for_outages(project.config, evaluator, chain(*project.splits))
            result: T = await first(
                work(Scorer(project, run, evaluator)), evaluator.budget.keep_time()
            )
            return result

    try:
        return run_to_end(main())
    except BudgetExhausted:
        raise MetaoptError(
            f"Scoring stopped at budget.dollars (${allowed:g}). The same command carries on,"
            " and nothing is paid twice."
        ) from None


def score_split(project: Project, folder: RunFolder, name: str, split: Split) -> dict[str, Any]:
    tasks: list[Task] = getattr(project.splits, split)
    if not tasks:
        raise InputError(f"The {split} split has no tasks.")
    with reopened(project, folder) as (run, record):
        candidate = record.resolve(name)
        sides = [record.baseline, candidate]

        async def work(scorer: Scorer) -> dict[str, Any]:
            if split != "test":
                rollouts = await scorer.compare(sides, split, tasks)
                note = f"The search chose on {split} tasks, so this is optimistic."
                notes = [] if candidate == record.baseline else [note]
                return _scored(sides, split, tasks, rollouts) | {"verdict": None, "notes": notes}
            result = await scorer.test(record, candidate)
            rollouts = await scorer.compare(sides, split, tasks, result.trial)
            looks = run.store.state.looks
            scored = _scored(sides, split, tasks, rollouts)
            scored["notes"] = [f"The test split has been opened {count(looks, 'time')}."]
            return scored | (
                {"gain": result.gain, "verdict": result.verdict} if scored["gain"] else {}
            )

        return with_scorer(project, run, work)


@stable_identities()
def score_file(project: Project, folder: RunFolder, name: str, path: Path) -> dict[str, Any]:
    """Scores a task file in a separate record, so the run may be live, or the model another."""
    read = project.fitness.read_tasks(path, project.config.tasks)
    for task in read:
        project.fitness.check_task(task)
    unique = len({task.id for task in read}) == len(read)
    tasks = read if unique else [replace(t, id=f"{t.id}#{n}") for n, t in enumerate(read, start=1)]
    with read_run(folder) as record:
        sides, shared = [record.baseline, record.resolve(name)], overlap(record.store, tasks)
        # What a fitness fixed for the run, such as its judges' weights, holds on other tasks.
        scores_alike = set(changed_scoring(project, record.store)) <= {"the tasks"}
        values = record.store.state.dump() if scores_alike else []
    rows = [task.row() for task in tasks]
    label = digest([folder.name, project.identity(), GRADING_VERSION, rows])

    async def work(scorer: Scorer) -> list[list[Rollout]]:
        return await scorer.compare(sides, "test", tasks)

    with open_run(RunFolder(folder.root, f"eval-{label}")) as separate:
        state, look_key = separate.store.state, Key(f"look {sides[1].tree}", 0)
        with separate.store.atomic():
            own_work_folder = state.work_folder  # The other may be in use by a live run.
            state.restore(values)
            state.baseline, state.source = record.baseline, record.source
            state.work_folder = own_work_folder
        look = separate.store.load(look_key)
        if shared["test"] and not look:
            with open_run(folder) as run:
                look = open_test(folder, run.store, sides[1].tree, again=True)
            separate.store.save(look_key, look)
        rollouts = with_scorer(project, replace(separate, repo=record.repo), work)
    effect = dict.fromkeys(("train", "val"), "which makes this optimistic")
    notes = [
        f"{number} of these tasks are in the run's {split} split,"
        f" {effect.get(split, 'so this counts as opening it')}."
        for split, number in shared.items()
    ]
    scored = _scored(sides, str(path), tasks, rollouts, look or 1) | {"notes": notes}
    return scored | ({"verdict": None} if shared.keys() & effect else {})


def _scored(
    sides: Sequence[Candidate],
    split: str,
    tasks: Sequence[Task],
    rollouts: Sequence[Sequence[Rollout]],
    look: int = 1,
) -> dict[str, Any]:
    before, after = ([rollout.passed for rollout in side] for side in rollouts)
    gain = paired_gain(before, after, groups=[task.group for task in tasks], look=look)
    compared = sides[0].tree != sides[1].tree
    return {
        "id": sides[1].id,
        "split": split,
        "tasks": len(tasks),
        "passed": sum(after),
        "pass_rate": fmean(after),
        "interval": rate_interval(sum(after), len(after)),
        "mean_score": fmean(rollout.score for rollout in rollouts[1]),
        "baseline": {"id": sides[0].id, "pass_rate": fmean(before)},
        "gain": gain._asdict() if compared else None,
        "verdict": gain.verdict if compared else None,
        "results": [
            {"task": new.task, "passed": new.passed, "score": new.score, "baseline_passed": old}
            | ({} if split == "test" else {"answers": new.answers, "feedback": new.feedback})
            for old, new in zip(before, rollouts[1], strict=True)
        ],
    }
