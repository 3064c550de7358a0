"""From a description to a task file."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any
from zlib import crc32

from pydantic import Field
from pydantic_core import to_jsonable_python

from metaopt.coeval.items import Item, ItemWriter
from metaopt.coeval.overlap import corpus_overlap, corpus_texts
from metaopt.coeval.settings import CoevalSettings
from metaopt.coeval.task_spec import TaskSpec, propose_spec
from metaopt.config import Section, TasksConfig
from metaopt.errors import InputError
from metaopt.fitness.judges.asking import Scoped
from metaopt.fitness.judges.rubrics import Weighted, column
from metaopt.records import SPLITS, Split, Task, as_text
from metaopt.tasks import load_splits, write_rows


class TaskOptions(Section, frozen=True, strict=False):
    """The options of `metaopt coeval generate`."""

    items: Annotated[int, Field(ge=3, le=20_000)]
    output: Path | None = None
    force: bool = False
    fresh_test: bool = False
    corpora: Path | list[Path] = []
    seed: int = 0


@dataclass(frozen=True)
class TaskRequest:
    """The tasks to write, and the files that they go to."""

    settings: CoevalSettings
    counts: Mapping[Split, int]
    paths: Mapping[Split, Path]
    seed: str
    corpora: Sequence[Path]
    kept: Sequence[Task] = ()  # train and val, when only the test split is written
    retired: Sequence[Task] = ()

    @classmethod
    def of(cls, settings: CoevalSettings, tasks: TasksConfig, options: TaskOptions) -> TaskRequest:
        items, output = options.items, options.output
        corpora = [options.corpora] if isinstance(options.corpora, Path) else options.corpora
        val, test = (max(round(items * share), 1) for share in (tasks.val_share, tasks.test_share))
        if items - val - test < 1:
            raise InputError(
                f"{items} items leave none for train. Ask for more, or lower tasks.val_share and"
                " tasks.test_share."
            )
        counts = dict(zip(SPLITS, (items - val - test, val, test), strict=True))
        for corpus in corpora:
            next(corpus_texts(corpus))  # A wrong file is reported before anything is paid for.
        target = tasks.model_copy(update={"file": output, "columns": {}}) if output else tasks
        request = cls(settings, counts, _destinations(target), str(options.seed), corpora)
        return request.for_fresh_test(tasks) if options.fresh_test else request

    def for_fresh_test(self, tasks: TasksConfig) -> TaskRequest:
        """A new test split of the same size, attributes and rubric, unlike all present items."""
        train, val, test = load_splits(tasks)
        kept = [replace(t, split="train") for t in train] + [replace(t, split="val") for t in val]
        seed = f"{self.seed}-{crc32(json.dumps([task.input for task in test]).encode())}"
        return replace(self, counts={"test": len(test)}, seed=seed, kept=kept, retired=test)

    def occupied(self) -> list[Path]:
        paths = dict.fromkeys(self.paths.values())
        return [path for path in paths if path.is_file() and path.stat().st_size]

    async def write(self, models: Scoped, workers: int) -> dict[str, Any]:
        """Write the files, and return a summary."""
        spec = await propose_spec(self._settings_in_use(), models)
        writer = ItemWriter(spec, self.settings.teachers, models, workers, self.seed)
        taken = [as_text(task.input) for task in (*self.kept, *self.retired)]
        items = await writer.write(self.counts, taken)
        new = [_row(item, spec) for item in items]
        rows = [*map(_kept_row, self.kept), *new]
        for path in set(self.paths.values()):
            write_rows([row for row in rows if self.paths[row["split"]] == path], path)
        sizes = Counter(item.stratum for item in items).values()
        return {
            "files": list(dict.fromkeys(map(str, self.paths.values()))),
            "items": dict(self.counts),
            **spec.as_json(),
            "strata": spec.strata,
            "strata_covered": len(sizes),
            "fewest_in_a_stratum": min(sizes) if len(sizes) == spec.strata else 0,
            "replaced": {"near_duplicates": writer.duplicates, "failures": writer.failures},
            "overlap": [corpus_overlap(new, corpus) for corpus in self.corpora],
        }

    def _settings_in_use(self) -> CoevalSettings:
        """The settings that the present items used, so that a fresh test is like the rest."""
        if not self.retired:
            return self.settings
        tasks = [*self.kept, *self.retired]
        criteria = self.settings.criteria(self.retired[0])
        rubric = {
            name: text if weight == 1 else Weighted(description=text, weight=weight)
            for name, text, weight in criteria
        }
        used = {"targets": _values(tasks, "attributes"), "nuances": _values(tasks, "nuances")}
        found = {part: values for part, values in used.items() if values}
        return self.settings.model_copy(update={**found, "rubric": rubric, "extend": []})


def _values(tasks: Iterable[Task], name: str) -> dict[str, list[str]]:
    values: dict[str, set[str]] = defaultdict(set)
    for task in tasks:
        if isinstance(attributes := column(task, name), dict):
            for attribute, value in attributes.items():
                values[attribute].add(as_text(value))
    return {attribute: sorted(found) for attribute, found in values.items()}


def _destinations(tasks: TasksConfig) -> dict[Split, Path]:
    paths = {split: tasks.file or getattr(tasks, split) for split in SPLITS}
    for path in paths.values():
        if path is None:
            raise InputError('tasks.file: missing. Add `file = "tasks.jsonl"`, or pass --output.')
        if path.suffix.lower() != ".jsonl" or path.is_dir():
            raise InputError(f"{path}: tasks are written as JSONL. Name a file ending in .jsonl.")
    if tasks.columns:
        raise InputError("tasks.columns: generated tasks use the standard columns. Remove it.")
    return paths


def _row(item: Item, spec: TaskSpec) -> dict[str, Any]:
    return {
        "id": item.id,
        "split": item.split,
        "input": item.input,
        "expected": item.reference,
        "attributes": item.targets,
        "nuances": item.nuances,
        "rubric": to_jsonable_python(spec.rubric),
        "teacher": item.teacher,
    }


def _kept_row(task: Task) -> dict[str, Any]:
    head = {"id": task.id, "split": task.split, "input": task.input, "expected": task.expected}
    return {**head, **task.extra}
