"""Runs the agent over a corpus, and writes the examples that the fitness accepts."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, cast, get_args

from metaopt.autodata.corpus import read_corpus
from metaopt.autodata.dataset import write_dataset
from metaopt.autodata.fitness import DataTask, Method
from metaopt.autodata.job import DataRequest, data_project, load_autodata, open_job
from metaopt.autodata.lessons import LONGEST, Lessons
from metaopt.autodata.output_files import check_free, replacing
from metaopt.autodata.settings import AutodataSettings
from metaopt.concurrency import first, gather, map_limited
from metaopt.config import BudgetConfig, parse
from metaopt.errors import BudgetExhausted, InputError
from metaopt.evaluation import Evaluator
from metaopt.evaluation.evaluator import require_graded
from metaopt.fitness.system import GRADING_VERSION
from metaopt.formatting import count, money
from metaopt.records import Rollout, Task, task_of_scope
from metaopt.run.engine import start_engine
from metaopt.run.interrupts import run_to_end
from metaopt.run.project import Project, limits_for
from metaopt.run.runs import WritableRun
from metaopt.search.gate import broken_baseline
from metaopt.store.scratch import CorpusSnapshot, StoredDocument

log = logging.getLogger("metaopt")

BATCH = 32
MAX_EARLY_FAILURES = 8  # rollouts that crash or get no grade, with no other, before it stops
PROGRESS_EVERY = 10  # seconds


def generate_data(file: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Run the job and return its report. Whatever stops it, the files hold all finished work."""
    request = parse(DataRequest, options, Path("generate"))
    config, fitness, settings = load_autodata(file)
    project = data_project(file, config, fitness, request)
    opening = _read_lessons(request.lessons) if request.lessons else ""
    # The corpus is read in full first, so that a fault in it shows before anything is spent.
    corpus = CorpusSnapshot(read_corpus(request.corpus, settings.max_characters, request.column))
    with open_job(project, request) as run:
        check_free([*request.datasets.values(), request.learned], run.store, request.force)
        batch = max(BATCH, config.search.workers) if request.batch is None else request.batch
        lessons = Lessons(run.store, settings.goal(), batch, opening)
        job = Generation(project, settings, request, corpus, run, lessons)
        log.info("Agent: %s.", run.store.state.source.description)
        try:
            if any(job.unfinished()):
                run_to_end(job.work())
        except BaseException:
            if job.finished:
                job.write()
            raise
        return job.report(job.write())


def _read_lessons(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}. Give a file of UTF-8 text.") from None
    if len(text) > LONGEST:
        raise InputError(f"{path}: over the limit of {LONGEST:,} characters. Shorten it.")
    return text


@dataclass
class Generation:
    project: Project
    settings: AutodataSettings
    request: DataRequest
    corpus: CorpusSnapshot
    run: WritableRun
    lessons: Lessons
    stop_reason: str | None = None
    finished: int = 0  # rollouts of this process that gave an answer and got a grade
    _accepted: int = 0
    _told_at: float = field(default_factory=time.monotonic)

    def unfinished(self) -> Iterator[tuple[StoredDocument, Method]]:
        """The methods take turns, so that both have seen the same documents if the budget ends."""
        for document in islice(self.corpus, self.request.limit):
            for method in self.request.datasets:
                if not ((rollout := self._recorded(document, method)) and rollout.graded):
                    yield document, method

    async def work(self) -> None:
        config = self.project.config
        limits = limits_for(config.budget, config.models)
        if self.request.dollars is not None:
            values = limits.model_dump() | {"dollars": self.request.dollars}
            limits = parse(BudgetConfig, values, Path("--dollars"))
        total = sum(1 for _ in self.unfinished())
        cap = f" Spending at most {money(limits.dollars)} in all." if limits.dollars else ""
        log.info("%s, %s to try.%s", count(self.corpus.count, "document"), f"{total:,}", cap)
        async with start_engine(self.project, self.run) as engine:
            evaluator = await engine.evaluator(limits)
            try:
                await first(self._process_corpus(evaluator, total), evaluator.budget.keep_time())
            except BudgetExhausted as end:
                self.stop_reason = end.limit

    async def _process_corpus(self, evaluator: Evaluator, total: int) -> None:
        if self.run.store.state.grading_version != GRADING_VERSION:
            await self._grade_again(evaluator)
        queue, workers = self.unfinished(), self.project.config.search.workers
        is_proven = any(self.run.store.rollouts(graded=True, crashed=False, limit=1))
        broken: list[Rollout] = []

        async def worker() -> None:
            nonlocal is_proven
            try:
                for document, method in queue:
                    rollout = await self._make(evaluator, document, method)
                    if rollout.graded and not rollout.crashed:
                        is_proven = True
                        self._count(rollout, total)
                    elif not is_proven:
                        broken.append(rollout)
                    if self.stop_reason or (len(broken) >= MAX_EARLY_FAILURES and not is_proven):
                        return
            except BudgetExhausted as end:  # documents in flight may still fit
                self.stop_reason = end.limit

        await gather(*(worker() for _ in range(min(workers, self.lessons.batch or workers))))
        if broken and not is_proven:
            require_graded(broken)
            raise broken_baseline(broken[0], self.run.store.state.source.left_out)
        if not self.stop_reason:
            with suppress(BudgetExhausted):  # every document is done
                await self.lessons.revise(evaluator.gateway)

    async def _grade_again(self, evaluator: Evaluator) -> None:
        """Bring an earlier version's grades up to date, all or none, before any new one joins them.

        The agent is not run again, and the solvers' answers are replayed.
        """
        store, fitness = self.run.store, evaluator.fitness
        version, methods = store.state.grading_version, get_args(Method)
        texts = ((_task_id(d, method), d.text) for d in self.corpus for method in methods)
        stale = {
            rollout.task: rollout
            for rollout in store.rollouts(graded=True, crashed=False)
            if not fitness.score_stands(Task(rollout.task, ""), rollout, version)
        }
        log.info("Checking %s again, since the grading has changed.", count(len(stale), "example"))

        async def grade(named: tuple[str, str]) -> Rollout:
            task = DataTask(*named, method=cast(Method, _method_of(named[0])))
            return await evaluator.grade_again(stale.pop(task.id), task)

        known = (named for named in texts if named[0] in stale)
        graded = await map_limited(grade, known, self.project.config.search.workers)
        with store.atomic():
            # The rest are of documents that the corpus no longer holds.
            for rollout in (*graded, *(replace(r, graded=False) for r in stale.values())):
                store.replace_grade(rollout)
            store.state.grading_version = GRADING_VERSION

    async def _make(
        self, evaluator: Evaluator, document: StoredDocument, method: Method
    ) -> Rollout:
        name, learns = _task_id(document, method), method == "agentic"
        advice = await self.lessons.for_document(name) if learns else ""
        task = DataTask(name, document.text, method=method, lessons=advice)
        (rollout,) = await evaluator.evaluate(self.run.baseline.tree, "train", [task], "")
        if learns:
            await self.lessons.learn(rollout, evaluator.gateway)
        return rollout

    def _recorded(self, document: StoredDocument, method: Method) -> Rollout | None:
        name = _task_id(document, method)
        return self.run.store.rollout(self.run.baseline.tree, "train", name, "")

    def _count(self, rollout: Rollout, total: int) -> None:
        self.finished += 1
        self._accepted += rollout.passed
        if time.monotonic() - self._told_at > PROGRESS_EVERY:
            self._told_at, spent = time.monotonic(), money(self.run.store.spent().dollars)
            log.info("%d/%d tried, %d accepted, %s", self.finished, total, self._accepted, spent)

    def write(self) -> dict[Method, dict[str, Any]]:
        def rollouts(method: Method) -> Iterator[tuple[str, Rollout]]:
            for document in self.corpus:
                if rollout := self._recorded(document, method):
                    yield document.name, rollout

        if self.lessons.latest:
            with replacing(self.request.learned, self.run.store) as file:
                file.write(f"{self.lessons.latest}\n")
        figures = {}
        for method, path in self.request.datasets.items():
            with replacing(path, self.run.store) as file:
                found = write_dataset(rollouts(method), file, self.settings.mode, method == "cot")
            dollars = self._dollars(method)
            each = dollars / found["accepted"] if found["accepted"] else None
            costs = {"dollars": dollars, "dollars_per_accepted": each}
            figures[method] = {"file": str(path), **found, **costs}
        return figures

    def _dollars(self, method: Method) -> float:
        """The method's whole cost: the agent, its drafts, the final check and the lessons."""
        paid = self.run.store.calls.dollars_by_scope()
        own = (paid[scope] for scope in paid if _method_of(task_of_scope(scope)) == method)
        return round(math.fsum(own), 8)

    def report(self, figures: dict[Method, dict[str, Any]]) -> dict[str, Any]:
        store, spent = self.run.store, self.run.store.spent()
        return {
            "agent": store.state.source.description,
            "mode": self.settings.mode,
            "documents": self.corpus.count,
            "repeated_documents": self.corpus.repeated,
            "stop_reason": self.stop_reason,
            "spent": {
                "dollars": round(spent.dollars, 8),
                "calls": spent.calls,
                "seconds": spent.seconds,
            },
            "unpriced": list(store.state.unpriced),
            "lessons": str(self.request.learned) if self.lessons.latest else None,
            "record": str(self.run.folder.path),
            "methods": figures,
        }


def _task_id(document: StoredDocument, method: Method) -> str:
    return f"{method} {document.key}"


def _method_of(task: str | None) -> str:
    """The method that a call counts towards. Calls outside a task write the agentic lessons."""
    return task.partition(" ")[0] if task else "agentic"
