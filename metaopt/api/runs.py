"""A run, live or finished. What is slow to import is imported on use, so reading is quick."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metaopt.errors import InputError, UsageError
from metaopt.git.files import Files
from metaopt.records import SPLITS, Split
from metaopt.report.model import summary
from metaopt.report.model.lineage import nodes_of
from metaopt.report.model.record import read_run
from metaopt.report.wording import describe_trim
from metaopt.run.cleanup import free_traces
from metaopt.store import RunFolder, find_run, list_runs

if TYPE_CHECKING:
    from metaopt.run.project import Project

log = logging.getLogger("metaopt")

Place = str | os.PathLike[str]
Name = str | int  # best, baseline, pruned, an attempt's number, or the start of an id
Json = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """A stored run. Each method returns what its command prints with --json at that moment."""

    _folder: RunFolder
    _project: Callable[[], Project] = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return self._folder.name

    @property
    def path(self) -> Path:
        return self._folder.path

    def status(self) -> Json:
        """Where the run stands, with its last attempts."""
        with read_run(self._folder) as record:
            return summary.run_status(record) | {"recent": summary.recent_attempts(record)}

    def report(self, name: Name = "best") -> Json:
        """The verdict on a candidate, its edits, and the run's spend."""
        with read_run(self._folder) as record:
            return summary.full_report(record.about(str(name)))

    def markdown(self, name: Name = "best") -> str:
        """The report as the text of a pull request."""
        from metaopt.report.markdown import describe_in_markdown

        with read_run(self._folder) as record:
            return describe_in_markdown(record.about(str(name)))

    def log(self, *, all: bool = False) -> list[Json]:
        """The candidates, each after its parent. `all` adds the attempts that did not join them."""
        with read_run(self._folder) as record:
            return [node._asdict() for node in nodes_of(record, all)]

    def show(self, name: Name = "best") -> Json:
        """A candidate or an attempt: its evidence, its diagnosis and its diff."""
        from metaopt.report.model.detail import detail_of

        with read_run(self._folder) as record:
            return detail_of(record, str(name))

    def diff(self, name: Name = "best", *, since: Name = "baseline") -> Json:
        """What a candidate changed since another, or since its own `"parent"`."""
        from metaopt.report.model.detail import compare_files, parent_of

        with read_run(self._folder) as record:
            after = record.resolve(str(name))
            before = parent_of(record, after) if since == "parent" else record.resolve(str(since))
            return compare_files(record, before, after)

    def files(self, name: Name = "best") -> Mapping[str, str]:
        """A candidate's paths with their text, which is read on demand."""
        with read_run(self._folder) as record:
            return Files(record.repo, record.resolve(str(name)).tree)

    def review(self) -> Path:
        """Writes report.html and the other views, and returns the page."""
        from metaopt.report.views import write_views

        return write_views(self._folder)

    def eval(
        self,
        name: Name = "best",
        *,
        split: Split | None = None,
        tasks: Place | None = None,
        drop: Sequence[Name] = (),
    ) -> Json:
        """Score a candidate against the baseline: on val, another split, or a file of `tasks`.

        `drop` names edits to leave out first. Each use of the test split is counted.
        """
        from metaopt.run.scoring import score_file, score_split
        from metaopt.run.trim import drop_edits

        if split and tasks:
            raise UsageError("Give --split or --tasks, not both.")
        if split not in (None, *SPLITS):
            raise InputError(f"split: should be train, val or test, not {split!r}.")
        project, folder, trimmed = self._stored_project(), self._folder, None
        if drop:
            trimmed = drop_edits(project, folder, str(name), _names(drop), test=False)
            name = trimmed["id"]
        if tasks:
            scored = score_file(project, folder, str(name), Path(tasks))
        else:
            scored = score_split(project, folder, str(name), split or "val")
        return scored | {"dropped": trimmed}

    def prune(self, name: Name = "best") -> Json:
        """Remove the edits whose absence costs nothing on val. The rest is named `pruned`."""
        from metaopt.run.trim import prune_edits

        return prune_edits(self._stored_project(), self._folder, str(name))

    def export(
        self,
        name: Name | None = None,
        *,
        branch: str | None = None,
        patch: Place | None = None,
        dir: Place | None = None,
        top: int | None = None,
        drop: Sequence[Name] = (),
        force: bool = False,
    ) -> list[Json]:
        """Write out the best candidate, the named one, or the `top` best: one entry for each.

        `drop` names edits to leave out, and the rest is scored again.
        """
        from metaopt.export import targets as export

        if not (branch or patch or dir):
            raise UsageError("Say where to: --branch NAME, --patch FILE or --dir DIR.")
        if top is not None and (top < 1 or name or drop):
            raise UsageError("--top takes 1 or more, and chooses for itself: give no ID or --drop.")
        places = (Path(place) if place else None for place in (patch, dir))
        targets = export.Targets(next(places), next(places), branch, force)
        chosen = "best" if name is None else str(name)
        if drop:
            from metaopt.run.trim import drop_edits

            with read_run(self._folder) as record:
                export.check_targets(record, targets)
            trimmed = drop_edits(self._stored_project(), self._folder, chosen, _names(drop))
            log.info("%s", describe_trim(trimmed))
            chosen = trimmed["id"]
        with read_run(self._folder) as record:
            if top:
                return export.export_top(record, top, targets)
            return export.export(record, [(record.resolve(chosen), targets)])

    def gc(self, *, dry_run: bool = False) -> Json:
        """Delete the model calls and logs of all but the best candidate, once the run is over."""
        return free_traces(self._folder, dry_run)._asdict()

    def _stored_project(self) -> Project:
        project = self._project()
        with read_run(self._folder) as record:
            return project.as_in(record.store)


def open_run(
    config: Place = ".", name: Name | None = None, *, model: Mapping[str, str] | None = None
) -> Run:
    """The latest run of a project, or the named one. `config` is a metaopt.toml or its folder.

    `model`, a [models] table, serves the agent when a candidate is scored again.
    """
    file = config_file(config).absolute()

    def project() -> Project:
        from metaopt.run.project import load_project

        return load_project(file, model)

    return Run(find_run(file.parent, None if name is None else str(name)), project)


def compare_runs(config: Place = ".", names: Sequence[Name] = ()) -> list[Json]:
    """The status of every run, or of the named ones, with how each differs from the first."""
    return summary.compare_runs(run_folders(config_file(config), _names(names)))


def config_file(config: Place) -> Path:
    path = Path(config)
    return path / "metaopt.toml" if path.is_dir() else path


def run_folders(file: Path, names: Sequence[str]) -> list[RunFolder]:
    """The named runs, or else all of them. It is an error if there is none."""
    root = file.absolute().parent
    return [find_run(root, name) for name in names] or list_runs(root) or [find_run(root)]


def _names(names: Sequence[Name]) -> list[str]:
    """The names as a list. A text is one name, and not a series of letters."""
    return [str(name) for name in ([names] if isinstance(names, str | int) else names)]
