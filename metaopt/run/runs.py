"""Which run `metaopt run` works on: old scores are never mixed with a changed project."""

from __future__ import annotations

import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass

from metaopt.errors import InputError
from metaopt.fitness.references import SCRIPTS
from metaopt.fitness.system import GRADING_VERSION
from metaopt.git import CandidateRepo
from metaopt.records import Candidate
from metaopt.report.model.measures import tree_bytes
from metaopt.report.model.record import Record, read_run
from metaopt.run.baseline import changed_files, take_baseline
from metaopt.run.inherit import inherit
from metaopt.run.objectives import is_same_objective, stated_objective
from metaopt.run.project import Project
from metaopt.run.regrading import stored_scores_stand
from metaopt.store import RunFolder, Store, find_run, list_runs, next_run
from metaopt.store.state import BaselineSource

log = logging.getLogger("metaopt")

REGRADED = "the way in which metaopt grades its answers"


@dataclass(frozen=True)
class WritableRun:
    folder: RunFolder
    store: Store
    repo: CandidateRepo

    @property
    def baseline(self) -> Candidate:
        return self.store.state.baseline


@contextmanager
def open_run(folder: RunFolder) -> Iterator[WritableRun]:
    with (
        folder.locked(),
        closing(Store(folder.database)) as store,
        closing(CandidateRepo.open_for_writing(folder.git)) as repo,
    ):
        yield WritableRun(folder, store, repo)


@contextmanager
def choose_run(project: Project, new: bool) -> Iterator[WritableRun]:
    """The latest run if it still fits the project, and otherwise a new one."""
    folder = next_run(project.root)
    if not new and (runs := list_runs(project.root)):
        with open_run(runs[-1]) as run:
            if not run.store.state.has_begun:
                folder = run.folder  # it died before it began
            elif not (changed := what_changed(project, run)):
                run.store.state.grading_version = GRADING_VERSION
                with _gone_if_refused(run):
                    yield run
                return
            elif run.store.count_attempts() and run.store.state.status != "finished":
                name = run.folder.name
                undo = "Go" if REGRADED in changed else "Undo that to continue it, go"
                raise InputError(
                    f"Run {name} is unfinished, but its scores are stale: {changed} changed."
                    f" {undo} on from its best edits with `metaopt run --from {name}`, or start"
                    " over with `metaopt run --new`."
                )
            else:
                log.info(
                    "Starting a new run, since %s changed after run %s.", changed, run.folder.name
                )
    with open_run(folder) as run, _gone_if_refused(run):
        begin_run(project, run)
        yield run


@contextmanager
def _gone_if_refused(run: WritableRun) -> Iterator[None]:
    """Deletes a run that was refused at its start, so that it does not hide the last real one."""
    try:
        yield
    except InputError:
        if not run.store.spent().calls and not run.store.population():
            shutil.rmtree(run.folder.path)
        raise


def changed_scoring(project: Project, store: Store) -> list[str]:
    """Whatever makes the run's scores unlike those that the project would give now."""
    before, identity = store.state.identity, project.as_in(store).identity()
    changed = [f"the {name}" for name, now in identity.items() if before.get(name) != now]
    if "the fitness" not in changed and not stored_scores_stand(project.fitness, store):
        changed.append(REGRADED)
    return changed


def what_changed(project: Project, run: WritableRun) -> str:
    changed, baseline = changed_scoring(project, run.store), run.store.state.origin.tree
    files, left_out = [], {path for path, _ in run.store.state.source.left_out}
    for path in changed_files(project, run.repo, run.store.state):
        # Such as a saved report or an exported patch, which must not cost the user their run.
        was_there = path in left_out or run.repo.entry(baseline, path)
        if "/" in path or path.endswith(SCRIPTS) or was_there:
            files.append(path)
        else:
            log.info("%s is new, and no part of run %s's baseline.", path, run.folder.name)
    if not is_same_objective(project.config.objective, run.store.state.objective):
        changed.append("the objective")
    if files:
        changed.append(f"the baseline ({', '.join(files[:5])})")
    return " and ".join(changed)


def start_from(project: Project, name: str, new: bool) -> None:
    """Makes the latest run one that begins at the named run's best, unless it is that already."""
    earlier, folder = find_run(project.root, name), next_run(project.root)
    if not new:
        with open_run(find_run(project.root)) as run:
            inherited = run.store.state.inherited
            if inherited and inherited.run == earlier.name and not what_changed(project, run):
                return
    with read_run(earlier) as record, open_run(folder) as run, _gone_if_refused(run):
        begin_run(project, run, record)


def begin_run(project: Project, run: WritableRun, earlier: Record | None = None) -> None:
    """Begins a run: its baseline, and all that it takes to read it and to continue it."""
    state = run.store.state
    with run.store.atomic():
        commit_baseline(project, run, earlier)
        state.identity, state.created = project.identity(), time.time()
        state.grading_version = GRADING_VERSION
        state.baseline_bytes = tree_bytes(run.repo, run.baseline.tree)
        run.store.save_tasks(project.splits)
        run.repo.sync()


def commit_baseline(project: Project, run: WritableRun, earlier: Record | None = None) -> None:
    """Commits the baseline, and stores what the engine must know of it."""
    repo, state = run.repo, run.store.state
    tree, source = take_baseline(project, repo)
    if earlier:
        tree = inherit(project, earlier, repo, state, tree)
    whence = f"the best of run {earlier.folder.name}, on " if earlier else ""
    log.info("Baseline: %s%s.", whence, source.describe())
    _tell_left_out([item for item in source.left_out if item[0] != project.file.name])
    baseline = repo.commit(tree, None, "Baseline")
    repo.branch("baseline", baseline.id)
    beside = source.repo and os.path.relpath(source.repo, project.root.resolve())
    state.source = BaselineSource(whence + source.describe(), beside=beside, **asdict(source))
    state.baseline, state.objective = baseline, stated_objective(project.config.objective)


def _tell_left_out(files: list[tuple[str, str]]) -> None:
    """Task folders may hold thousands of files, so each folder gets one line for each reason."""
    groups = defaultdict(list)
    for path, reason in files:
        groups[path.partition("/")[0], reason].append(path)
    for (_, reason), (first, *rest) in groups.items():
        more = f" Likewise {len(rest):,} more in {os.path.commonpath([first, *rest])}/."
        log.info("Left out of checkouts: %s, since %s.%s", first, reason, more if rest else "")
