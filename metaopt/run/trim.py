"""A candidate with fewer edits: without those that the user names, or those that do nothing."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from metaopt.errors import InputError
from metaopt.formatting import count, one_line
from metaopt.objective import ROUNDING
from metaopt.records import Candidate, Rollout
from metaopt.report.model.diffs import changed_lines, diff_text, parse_diff
from metaopt.report.model.edits import Edit, edit_named, edits_of
from metaopt.report.model.record import Record
from metaopt.run.project import Project
from metaopt.run.rebuild import rebuild
from metaopt.run.runs import WritableRun
from metaopt.run.scoring import TRIAL, Scorer, reopened, with_scorer
from metaopt.search import must_pass
from metaopt.stats import standard_errors
from metaopt.store import RunFolder
from metaopt.store.state import Derived

log = logging.getLogger("metaopt")

NOISY_TRIALS = 3  # of val for each edit, since one alone often makes a useful edit look idle
CLEAR_LOSS = 2  # standard errors, at which an edit is kept with no further trial


def drop_edits(
    project: Project, folder: RunFolder, name: str, unwanted: Sequence[str], test: bool = True
) -> dict[str, Any]:
    with reopened(project, folder) as (run, record):
        whole = record.resolve(name)
        edits = edits_of(record, whole)
        dropped = [edit_named(record, edits, edit) for edit in unwanted]
        kept = [edit for edit in edits if edit not in dropped]
        rest, conflicting = rebuild(run.repo, record.baseline, kept)
        if conflicting:
            more = " ".join(f"--drop {edit.name.lstrip('#')}" for edit in conflicting)
            first = f"{conflicting[0].name} ({one_line(conflicting[0].summary)})"
            raise InputError(f"{first} changes what a dropped edit wrote. Add: {more}")

        async def work(scorer: Scorer) -> dict[str, Any]:
            return await _save_derived(scorer, record, "edited", whole, rest, kept, test)

        return with_scorer(project, run, work)


def prune_edits(project: Project, folder: RunFolder, name: str) -> dict[str, Any]:
    with reopened(project, folder) as (run, record):
        whole = record.resolve(name)

        async def work(scorer: Scorer) -> dict[str, Any]:
            rest, kept = await _prune(scorer, record, whole)
            return await _save_derived(scorer, record, "pruned", whole, rest, kept, test=True)

        return with_scorer(project, run, work)


async def _prune(scorer: Scorer, record: Record, whole: Candidate) -> tuple[Candidate, list[Edit]]:
    """Removes idle edits. Each is judged against the whole, so small losses cannot add up."""
    rest, kept = whole, edits_of(record, whole)
    untried = list(kept)
    trials = 1 if scorer.evaluator.repeatable else NOISY_TRIALS
    each = count(trials * len(scorer.project.splits.val), "val rollout")
    if kept:
        log.info("Trying without each of %s, at up to %s each.", count(len(kept), "edit"), each)
    while untried:
        edit = untried.pop()
        if edit not in kept:
            continue
        others = [other for other in kept if other != edit]
        smaller, conflicting = rebuild(scorer.run.repo, record.baseline, others)
        idle = await _costs_nothing(scorer, whole, smaller, trials)
        verdict = "Not needed" if idle else "Needed"
        log.info("%s: %s %s", verdict, edit.name, one_line(edit.summary))
        if idle:
            rest, kept = smaller, [other for other in others if other not in conflicting]
            # An edit may have been needed only to fix this one. Noise gets no second chance.
            untried = list(kept) if scorer.evaluator.repeatable else untried
    return rest, kept


async def _costs_nothing(scorer: Scorer, whole: Candidate, smaller: Candidate, trials: int) -> bool:
    """Whether `smaller` loses no quality, no saving and no must-pass task."""
    evaluator, splits = scorer.evaluator, scorer.project.splits
    objective = evaluator.objective
    before: list[Rollout] = []
    after: list[Rollout] = []
    for number in range(trials):
        old, new = await scorer.compare((whole, smaller), "val", splits.val, f"prune {number}")
        before, after = before + old, after + new
        changes = objective.changes(before, after)
        if min(map(standard_errors, (changes, objective.savings(before, after)))) < -CLEAR_LOSS:
            break
    if sum(changes) < -ROUNDING or objective.clear_saving(before, after, evaluator.repeatable) < 0:
        return False
    required = must_pass.required_tasks(objective, splits, must_pass.UNSEALED)
    found = await must_pass.check(evaluator, whole.tree, smaller.tree, required, {"val": "prune 0"})
    return not any(found)


async def _save_derived(
    scorer: Scorer,
    record: Record,
    how: str,
    whole: Candidate,
    rest: Candidate,
    kept: list[Edit],
    test: bool,
) -> dict[str, Any]:
    """Gives `rest` a place in the run. Test is opened only after the choice, and the search."""
    run, splits = scorer.run, scorer.project.splits
    removed = [edit for edit in edits_of(record, whole) if edit not in kept]
    trial = "prune 0" if how == "pruned" else TRIAL
    before = after = record.val(whole)
    if removed:
        rollouts = await scorer.compare((whole, rest), "val", splits.val, trial)
        before, after = map(record.objective.mean_quality, rollouts)
    made, state = record.derived.get(whole.id), run.store.state
    without = "; ".join(f"{edit.name} {edit.summary}" for edit in removed)
    entry = Derived(
        *rest,
        parent=made.parent if made else whole.id,
        how=how,
        val=run.store.mean_quality(rest.tree, "val"),
        summary=f"Without: {without}" if removed else "",
    )
    run.repo.sync()
    state.derived = [*(other for other in state.derived if other != entry), entry]
    finished = state.status == "finished"
    if test and finished and splits.test and rest.tree != state.reference:
        await scorer.test(record, rest)
    elif removed:
        required = must_pass.required_tasks(record.objective, splits, must_pass.UNSEALED)
        await scorer.check_must_pass(state.reference, rest.tree, required, {"val": trial})
    return {
        "id": rest.id,
        "from": whole.id,
        "measure": record.objective.measure,
        "removed": [edit.json() for edit in removed],
        "before": _figures(run, whole, before),
        "after": _figures(run, rest, after),
        "test": record.comparison_json(rest),
    }


def _figures(run: WritableRun, candidate: Candidate, val: float | None) -> dict[str, float | None]:
    return {
        "edits": len(run.repo.lineage(candidate.id)) - 1,
        "val": val,
        "lines": changed_lines(parse_diff(diff_text(run.repo, run.baseline.tree, candidate.tree))),
    }
