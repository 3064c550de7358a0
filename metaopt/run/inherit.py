"""What a new run takes from an earlier one: its best edits, its lessons, its looks at test."""

from __future__ import annotations

from dataclasses import replace

from metaopt.errors import InputError
from metaopt.formatting import one_line
from metaopt.git import CandidateRepo
from metaopt.git.files import decode
from metaopt.records import Candidate, Outcome
from metaopt.report.model.dependents import copy_steps
from metaopt.report.model.diffs import changed_lines, diff_text, parse_diff
from metaopt.report.model.edits import Edit, edits_of, shipped_edits
from metaopt.report.model.record import Record
from metaopt.run.held_out import HeldOut, overlap
from metaopt.run.project import Project
from metaopt.run.rebuild import rebuild
from metaopt.store.state import Inherited, RunState

LESSONS = 40


def inherit(
    project: Project, earlier: Record, repo: CandidateRepo, state: RunState, tree: str
) -> str:
    """The new baseline, made from the user's `tree`. What goes with it is stored in `state`."""
    name, origin = earlier.folder.name, repo.commit(tree, None, "The user's files")
    edits = _missing_edits(earlier, repo, tree)
    tip, conflicting = rebuild(repo, origin, edits)
    if conflicting:
        raise InputError(
            f"The edit {conflicting[0].summary!r} of run {name} conflicts with changes made to the"
            " agent since. Merge it with `metaopt export --branch`, then use `metaopt run --new`."
        )
    held_out = HeldOut(project.splits)
    for path, entry in repo.changes(tree, tip.tree).items():
        now, was = (decode(repo.read(e.sha)) if e else "" for e in (entry, repo.entry(tree, path)))
        if held_out.found_in(now) and not held_out.found_in(was):
            raise InputError(
                f"{path}, as run {name} left it, quotes tasks that are now in val or test."
                " Move them back to train, or start afresh with `metaopt run --new`."
            )
    state.inherited = Inherited(name, origin, tip)
    state.lessons = [lesson for lesson in _lessons(earlier) if not held_out.found_in(lesson)]
    if overlap(earlier.store, project.splits.test)["test"]:
        state.tested = earlier.store.state.tested
    return tip.tree


def _missing_edits(earlier: Record, repo: CandidateRepo, tree: str) -> list[Edit]:
    """The edits that the user has not merged: all after the step nearest to their files."""
    edits = shipped_edits(earlier, earlier.best)
    # The earlier commits are not copied, so these steps have no id.
    copies = copy_steps(earlier.repo, edits, repo, tree)
    # A tie goes to the earlier step, so an edit to a line that the user rewrote is a conflict.
    nearest = min(range(len(copies)), key=lambda n: _distance(repo, copies[n], tree), default=0)
    return [
        replace(
            edit,
            parent=Candidate("", copies[n]),
            commit=Candidate("", copies[n + 1]),
            inherited_from=edit.inherited_from or earlier.folder.name,
        )
        for n, edit in enumerate(edits)
        if n >= nearest
    ]


def _distance(repo: CandidateRepo, before: str, after: str) -> int:
    files = parse_diff(diff_text(repo, before, after))
    return len(files) + changed_lines(files)


def _lessons(earlier: Record) -> list[str]:
    """What was tried, and what came of it. The analyzer saw all of this in the earlier run."""
    judged = {Outcome.ACCEPTED, Outcome.REJECTED, Outcome.KEPT, Outcome.DROPPED}
    shipped = {edit.attempt.id for edit in edits_of(earlier, earlier.best) if edit.attempt}
    lessons = [
        f"{one_line(a.summary)} ({'now in the baseline' if a.id in shipped else a.outcome})."
        f" {one_line(a.reason, 160)} {one_line(a.diagnosis, 240)}".rstrip()
        for a in earlier.store.attempts(outcome=judged, except_kind="stack", last=LESSONS)
    ]
    return [*earlier.store.state.lessons, *lessons][-LESSONS:]
