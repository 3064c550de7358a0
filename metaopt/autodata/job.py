"""Which agent `metaopt data generate` runs, and the record that its work belongs to."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from metaopt.autodata.fitness import Method
from metaopt.autodata.settings import AutodataSettings
from metaopt.config import Config, Section, load_config_of_kind, parse
from metaopt.digests import digest
from metaopt.errors import InputError
from metaopt.fitness.loading import make_fitness
from metaopt.fitness.system import GRADING_VERSION, FitnessSystem
from metaopt.git import CandidateRepo
from metaopt.records import Candidate, Splits
from metaopt.report.model.record import read_project
from metaopt.run.answering import JobProject
from metaopt.run.baseline import take_baseline
from metaopt.run.project import Project
from metaopt.run.runs import WritableRun
from metaopt.store import RunFolder, Store
from metaopt.store.state import BaselineSource


class DataRequest(
    Section, frozen=True, strict=False, allow_inf_nan=True, coerce_numbers_to_str=True
):
    """The options of `metaopt data generate`."""

    corpus: Path
    output: Path
    column: str | None = None
    candidate: str | None = None  # default: the files in agent.repo as they are
    run: str | None = None
    cot: bool = False
    limit: PositiveInt | None = None
    dollars: float | None = None
    batch: NonNegativeInt | None = None
    lessons: Path | None = None
    force: bool = False

    @property
    def datasets(self) -> dict[Method, Path]:
        files: dict[Method, Path] = {"agentic": self.output}
        return files | ({"cot": self._beside("cot.jsonl")} if self.cot else {})

    @property
    def learned(self) -> Path:
        return self._beside("lessons.md")

    @property
    def paths(self) -> list[Path]:
        found = (self.corpus, self.output, self._beside("cot.jsonl"), self.learned)
        return [path.resolve() for path in found]

    def _beside(self, ending: str) -> Path:
        return self.output.with_name(f"{self.output.stem}.{ending}")


def load_autodata(file: Path) -> tuple[Config, FitnessSystem, AutodataSettings]:
    """The config, its whole fitness, and Autodata's settings, as it may be only one part."""
    config = load_config_of_kind(file, "autodata", template="data_scientist")
    table = next(table for table in config.fitness.tables if table.kind == "autodata")
    fitness = make_fitness(config.fitness, file)
    return config, fitness, parse(AutodataSettings, table.model_extra or {}, file, "fitness")


def data_project(
    file: Path, config: Config, fitness: FitnessSystem, request: DataRequest
) -> Project:
    project = JobProject(file, config, fitness, Splits([], [], []), apart=tuple(request.paths))
    corpus, output, *_ = request.paths
    if output.is_relative_to(corpus):
        raise InputError(
            f"{request.output}: it would become part of the corpus. Write it elsewhere."
        )
    if config.agent.repo and config.agent.repo.resolve().is_relative_to(corpus):
        raise InputError(
            f"{request.corpus}: it holds the agent. Give the documents their own folder."
        )
    return project


@contextmanager
def open_job(project: Project, request: DataRequest) -> Iterator[WritableRun]:
    """Open the record of this corpus, agent and fitness, so no stale example is mixed in."""
    with _version(project, request) as (repo, candidate, source):
        # A limit such as the timeout may change, since it makes no finished example stale.
        agent, parts = project.config.agent, project.identity()
        identity = [agent.command, agent.entry, parts["fitness"], parts["models"]]
        corpus = request.corpus.resolve()
        root = project.root.resolve()
        place = corpus.relative_to(root) if corpus.is_relative_to(root) else corpus
        folder = RunFolder(project.root, f"data-{digest([place, candidate.tree, identity])}")
        with folder.locked(), closing(Store(folder.database)) as store:
            store.state.baseline, store.state.source = candidate, source
            store.forget_crashed_rollouts()  # a missing package may be there by now
            if not any(store.rollouts(graded=True, limit=1)):
                store.state.grading_version = GRADING_VERSION
            yield WritableRun(folder, store, repo)


@contextmanager
def _version(
    project: Project, request: DataRequest
) -> Iterator[tuple[CandidateRepo, Candidate, BaselineSource]]:
    if request.candidate or request.run:
        with read_project(project.file, request.run) as record:
            candidate = record.resolve(request.candidate or "best")
        named = f"candidate {candidate.id[:8]} of run {record.folder.name}"
        yield record.repo, candidate, replace(record.source, description=named)
        return
    with tempfile.TemporaryDirectory(prefix="metaopt-data-") as scratch:
        repo = CandidateRepo.open_for_writing(Path(scratch))
        tree, source = take_baseline(project, repo)
        described = BaselineSource(source.describe(), **asdict(source))
        yield repo, repo.commit(tree, None, "Baseline"), described
