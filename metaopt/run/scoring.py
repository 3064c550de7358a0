"""Scores a run's candidates outside its search, and counts every look at the test split."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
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
from metaopt.report.model.pairs import pair_figures
from metaopt.report.model.record import Record, read_run
from metaopt.report.views import write_views
from metaopt.run.engine import start_engine
from metaopt.run.held_out import overlap
from metaopt.run.interrupts import run_to_end
from metaopt.run.openings import open_test
from metaopt.run.patience import watch_for_outages
from metaopt.run.project import Project, limits_for
from metaopt.run.runs import WritableRun, changed_scoring, open_run
from metaopt.search import final, must_pass
from metaopt.stats import rate_interval
from metaopt.store import Key, RunFolder
from metaopt.store.state import PairedResult

T = TypeVar("T")
log = logging.getLogger("metaopt")

TRIAL = "eval"
OF_ALL_TRIALS = (
    *("gain", "saving", "must_pass", "verdict"),
    *("wins", "losses", "trials", "test_per_task"),
)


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

    async def score(
        self,
        sides: Sequence[Candidate],
        split: Split,
        tasks: Sequence[Task],
        trial: str = TRIAL,
        look: int = 1,
    ) -> dict[str, Any]:
        """The second side against the first, as `metaopt eval --json` prints it."""
        objective = self.evaluator.objective
        before, after = await self.compare(sides, split, tasks, trial)
        old, new = (side.tree for side in sides)
        required = [must_pass.Required(split, task) for task in tasks if objective.must_hold(task)]
        found = await self.check_must_pass(old, new, required, {split: trial})
        gain, saving, verdict = objective.compare(before, after, [t.group for t in tasks], look)
        passed = sum(rollout.passed for rollout in after)
        comparison = {
            "gain": gain._asdict(),
            "saving": saving._asdict() if saving else None,
            "must_pass": found.json(len(required)),
            "verdict": found.limit(verdict),
        }
        return {
            "id": sides[1].id,
            "split": split,
            "tasks": len(tasks),
            "passed": passed,
            "interval": rate_interval(passed, len(after)),
            **_means(after),
            "baseline": {"id": sides[0].id, **_means(before)},
            **pair_figures(objective, before, after),
            **(comparison if old != new else dict.fromkeys(comparison)),
            "results": [_result(*pair) for pair in zip(before, after, strict=True)],
        }

    async def check_must_pass(
        self,
        baseline: str,
        tree: str,
        required: Sequence[must_pass.Required],
        trials: Mapping[Split, str],
    ) -> must_pass.Findings:
        """A tree that breaks one is recorded, so that no export ships it."""
        found = await must_pass.check(self.evaluator, baseline, tree, required, trials)
        if found.broken:
            self.run.store.state.breakers = sorted({*self.run.store.state.breakers, tree})
        return found

    async def test(self, record: Record, candidate: Candidate) -> PairedResult:
        """Compares a candidate with the baseline on test. A repeat is free, and is no new look."""
        state, tasks = self.run.store.state, self.project.splits.test
        known = record.comparison(candidate)
        if known and known.tasks == len(tasks) and not (known.must_pass or {}).get("unchecked"):
            return known
        # The baseline is part of every comparison, so after one it has nothing new to show.
        seen = candidate.tree == state.reference and state.result
        folder, store = self.run.folder, self.run.store
        look = state.looks if seen else open_test(folder, store, candidate.tree, again=bool(known))
        log.info("Comparing %s with the baseline on the test split.", candidate.id[:SHORT])
        trees = state.reference, candidate.tree
        result, _ = await final.compare(self.evaluator, *trees, self.project.splits, look)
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
        sides = [record.reference, candidate]

        async def work(scorer: Scorer) -> dict[str, Any]:
            if split != "test":
                note = f"The search chose on {split} tasks, so this is optimistic."
                notes = [] if candidate == record.reference else [note]
                return await scorer.score(sides, split, tasks) | {"verdict": None, "notes": notes}
            result = await scorer.test(record, candidate)
            looks = run.store.state.looks
            scored = await scorer.score(sides, split, tasks, result.trial)
            scored["notes"] = [f"The test split has been opened {count(looks, 'time')}."]
            if result.repeats:
                scored["notes"].append(
                    "The rates are of the first trial, and the change is of all."
                )
            whole = record.comparison_json(candidate) if scored["gain"] else None
            return scored | ({name: whole[name] for name in OF_ALL_TRIALS} if whole else {})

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
        sides, shared = [record.reference, record.resolve(name)], overlap(record.store, tasks)
        # What a fitness fixed for the run, such as its judges' weights, holds on other tasks.
        scores_alike = set(changed_scoring(project, record.store)) <= {"the tasks"}
        values = record.store.state.dump() if scores_alike else []
        objective, is_broken = record.objective, record.breaks_must_pass(sides[1])
    rows = [task.row() for task in tasks]
    label = digest([folder.name, project.identity(), GRADING_VERSION, rows])

    async def work(scorer: Scorer) -> dict[str, Any]:
        return await scorer.score(sides, "test", tasks, look=look or 1)

    with open_run(RunFolder(folder.root, f"eval-{label}")) as separate:
        state, look_key = separate.store.state, Key(f"look {sides[1].tree}", 0)
        with separate.store.atomic():
            own_work_folder = state.work_folder  # The other may be in use by a live run.
            state.restore(values)
            state.baseline, state.source = record.baseline, record.source
            state.work_folder, state.objective = own_work_folder, objective
        look = separate.store.load(look_key)
        if shared["test"] and not look:
            with open_run(folder) as run:
                look = open_test(folder, run.store, sides[1].tree, again=True)
            separate.store.save(look_key, look)
        scored = with_scorer(project, replace(separate, repo=record.repo), work)
    effect = dict.fromkeys(("train", "val"), "which makes this optimistic")
    notes = [
        f"{number} of these tasks are in the run's {split} split,"
        f" {effect.get(split, 'so this counts as opening it')}."
        for split, number in shared.items()
    ]
    if is_broken:
        scored["verdict"], notes = "worse", [*notes, "It broke a must-pass task of the run's."]
    scored |= {"split": str(path), "notes": notes}
    return scored | ({"verdict": None} if shared.keys() & effect else {})


def _means(rollouts: Sequence[Rollout]) -> dict[str, float]:
    return {
        "pass_rate": fmean(rollout.passed for rollout in rollouts),
        "mean_score": fmean(rollout.score for rollout in rollouts),
    }


def _result(old: Rollout, new: Rollout) -> dict[str, Any]:
    marks = {"task": new.task, "passed": new.passed, "score": new.score}
    marks |= {"baseline_passed": old.passed, "baseline_score": old.score}
    return marks | (
        {} if new.split == "test" else {"answers": new.answers, "feedback": new.feedback}
    )
