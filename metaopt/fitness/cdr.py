"""CDR-Bench as a fitness: does the agent carry out a recipe exactly, and in order?"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from metaopt.cdr.answers import ideal_response, parse_answer
from metaopt.cdr.failures import classify
from metaopt.cdr.hub import download_dataset
from metaopt.cdr.instances import Instance, Outcome, grouped, mean, order_groups
from metaopt.cdr.metrics import Comparison, Reference
from metaopt.cdr.operators import load_plugins
from metaopt.cdr.rows import PromptedRow, slot_name
from metaopt.cdr.summary import SLOTS, by, semantic_gap, stop_vs_full_run
from metaopt.cdr.task_files import document_groups, read_task_rows
from metaopt.config import ProjectPath, Section, TasksConfig
from metaopt.errors import InputError
from metaopt.fitness.base import Case, Fitness
from metaopt.records import Grade, Splits, Task, as_text
from metaopt.tasks.columns import SPLIT_SPELLINGS
from metaopt.tasks.rows import loose

_PASSES = {
    "rs": "A task passes when its one answer succeeds.",
    "rs_at_k": "A task is one recipe in several wordings, and passes when any answer succeeds.",
    "ocs_at_k": "A task is one text under several orders of a recipe, each in several wordings, "
    "and passes when every order has an answer that succeeds.",
}
_MOST_NOTES = 4  # failed answers that one task's feedback explains


class CdrOptions(Section, frozen=True):
    metric: Literal["rs", "rs_at_k", "ocs_at_k"] = "rs"
    k: NonNegativeInt = 3  # wordings a row; 0 takes all
    seed: NonNegativeInt = 0  # chooses among more than k
    tracks: list[str] = Field(default=[])  # default: all
    dataset: str | None = None  # on Hugging Face, in place of [tasks] files
    revision: str | None = None
    plugins: list[ProjectPath] = Field(default=[])  # Python files that register operators


class Cdr(Fitness):
    """The agent gets JSON with a `request` and a `text`, and must carry the request out exactly.
    It answers <status>KEEP</status><clean_text>the result</clean_text>, or DROP with the text as
    it stood when a check rejected it. Where `output_format` is "json", it answers with JSON alone.
    An answer succeeds when status and text equal the reference, up to runs of spaces and blank
    lines."""

    Options = CdrOptions
    options: CdrOptions

    def __init__(self, options: CdrOptions, root: Path) -> None:
        super().__init__(options, root)
        load_plugins(options.plugins)

    def describe(self) -> str:
        return " ".join([*super().describe().split(), _PASSES[self.options.metric]])

    def private_paths(self) -> list[Path]:
        return self.options.plugins

    def load_splits(self, config: TasksConfig) -> Splits:
        if config.columns:
            raise InputError("[tasks]: CDR-Bench rows have fixed names. Remove `columns`.")
        if self.options.dataset:
            if config.paths:
                raise InputError("Give [fitness] `dataset` or files under [tasks], not both.")
            folder = download_dataset(self.options.dataset, self.options.revision)
            config = config.model_copy(update={"file": folder})
        splits = super().load_splits(config)
        _check_documents_apart(splits)
        return splits

    def read_tasks(self, path: Path, config: TasksConfig) -> list[Task]:
        rows = self._chosen_rows(path)
        groups = document_groups(rows)
        uses = Counter(row.instance_id for row in rows)
        tasks: list[Task] = []
        for name, positions in self._bundles(rows, uses).items():
            members = [rows[position] for position in positions]
            tasks += self._tasks(name, members, groups[positions[0]], path)
        return tasks

    def inputs(self, task: Task) -> list[str]:
        return [as_text(item) for item in _listed(task.input)]

    def worked_example(self, task: Task) -> tuple[str, str]:
        return self.inputs(task)[0], _listed(task.expected)[0]

    async def grade(self, case: Case) -> Grade:
        return await asyncio.to_thread(self._grade, case.task, case.answers)

    @classmethod
    def breakdown(cls, details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        # A rollout that crashed has no details, so these tables cover the answered tasks.
        graded = [detail for detail in details if detail.get("rows")]
        instances = [Instance(**row) for detail in graded for row in detail["rows"]]
        slotted = [instance for instance in instances if instance.slot in SLOTS]
        faults = Counter(fault for detail in graded for fault in detail["faults"])
        tables = {
            "RS by track": _means(by(instances, "track"), "rs"),
            "RG by track": _means(by(instances, "track"), "mean_rg"),
            "RS by domain": _means(by(instances, "domain"), "rs"),
            "RS by recipe length": _means(by(instances, "recipe_length"), "rs"),
            "RS by filter slot": _means(by(slotted, "slot"), "rs"),
            "RS@K by track": _means(by(instances, "track"), "rs_at_k"),
            "OCS@K by track": _consistency(graded),
            "Ran on after DROP, by slot": {
                slot: table["closer_to_full"] for slot, table in stop_vs_full_run(instances).items()
            },
            "Share of failures": {name: n / faults.total() for name, n in faults.most_common()},
        }
        if any(instance.rs_at_k is not None for instance in instances):
            gaps = semantic_gap(instances)["by_domain"]
            tables["Atomic to compositional gap"] = {name: gaps[name]["gap"] for name in gaps}
        return {title: table for title, table in tables.items() if table}

    def _chosen_rows(self, path: Path) -> list[PromptedRow]:
        rows = [row for _, row in read_task_rows(path)]
        present = sorted({name for row in rows for name in (row.track, row.source_track)} - {""})
        wanted = set(self.options.tracks)
        if absent := wanted.difference(present):
            raise InputError(
                f"{path}: no rows of the track {min(absent)!r}. Choose among: {', '.join(present)}."
            )
        return [row for row in rows if not wanted or wanted & {row.track, row.source_track}]

    def _bundles(self, rows: list[PromptedRow], uses: Counter[str]) -> dict[str, list[int]]:
        """The positions of the rows that are graded together, by name."""

        def name(position: int) -> str:
            row = rows[position]
            if self.options.metric == "ocs_at_k" and row.order_group_instance_id:
                return row.order_group_instance_id
            shared = uses[row.instance_id] > 1
            return (
                f"{row.source_track or row.track}/{row.instance_id}" if shared else row.instance_id
            )

        return grouped(range(len(rows)), name)

    def _tasks(self, name: str, rows: list[PromptedRow], group: str, path: Path) -> Iterator[Task]:
        k, seed = self.options.k, self.options.seed
        asked = [(row, row.sample(range(len(row.variants)), k, seed)) for row in rows]
        if self.options.metric == "rs":
            [(row, indices)] = asked
            for index in indices:
                yield _task(f"{name}#{index}", [(row, [index])], group, path)
            return
        for row, indices in asked:
            if len(indices) < k:
                raise InputError(
                    f"{path}: {row.instance_id} has {len(indices)} wordings, and k is {k}. "
                    f"Set k = {len(indices)} under [fitness], or build with more --styles."
                )
        if self.options.metric == "ocs_at_k":
            required = {slot_name(s) for row in rows for s in row.required_slots_for_group_success}
            if missing := required - {slot_name(row.order_slot) for row in rows}:
                raise InputError(f"{path}: the group {name} lacks its slot {min(missing)}. Add it.")
            asked = [a for a in asked if not required or slot_name(a[0].order_slot) in required]
        yield _task(name, asked, group, path)

    def _grade(self, task: Task, answers: Sequence[str]) -> Grade:
        responses = iter(answers)
        instances: list[Instance] = []
        scores, faults, notes = [], [], []
        for stored in task.extra["rows"]:
            row = PromptedRow.model_validate(stored)
            reference, outcomes = Reference(row), []
            for index in stored["asked"]:
                response = next(responses)
                comparison = Comparison(reference, parse_answer(response, row.output_format))
                outcomes.append(Outcome.of(index, comparison))
                scores.append(_credit(comparison))
                if failure := classify(comparison, response):
                    faults.append(failure.fault.value)
                    label = f"Answer {len(scores)}: " if len(answers) > 1 else ""
                    notes.append((len(instances), f"{label}{failure}"))
            instances.append(Instance.of(row, outcomes, 0, 0))
        passed = all(instance.rs_at_k for instance in instances)
        # The rows that made the task fail come first.
        notes.sort(key=lambda note: bool(instances[note[0]].rs_at_k))
        feedback = "\n".join(note for _, note in notes[:_MOST_NOTES])
        if self.options.metric == "rs":
            instances = [instance._replace(rs_at_k=None) for instance in instances]
        details = {
            "rows": [instance._asdict() for instance in instances],
            "faults": faults,
            "whole_group": self.options.metric == "ocs_at_k",
        }
        return Grade(passed, fmean(scores), feedback, details)


def _task(name: str, asked: list[tuple[PromptedRow, list[int]]], group: str, path: Path) -> Task:
    pairs = [(row, index) for row, indices in asked for index in indices]
    inputs = [_agent_input(row, index) for row, index in pairs]
    expected = [ideal_response(row) for row, _ in pairs]
    labels = {row.split for row, _ in asked if row.split.strip()}
    splits = {SPLIT_SPELLINGS.get(loose(label)) for label in labels}
    if None in splits or len(splits) > 1:
        raise InputError(
            f"{path}: the split of {name} is {' and '.join(sorted(labels))!r:.60}. "
            "Write one of train, val and test, or nothing."
        )
    return Task(
        id=name,
        input=inputs if len(inputs) > 1 else inputs[0],
        expected=expected if len(expected) > 1 else expected[0],
        group=group,
        split=next(iter(splits), None),
        extra={"rows": [{**row.model_dump(exclude_defaults=True), "asked": i} for row, i in asked]},
    )


def _agent_input(row: PromptedRow, index: int) -> dict[str, str]:
    given = {"request": row.variants[index].user_requirement, "text": row.input_text}
    return given | (
        {} if row.output_format == "tagged_text" else {"output_format": row.output_format}
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _credit(comparison: Comparison) -> float:
    if comparison.success:
        return 1.0
    return (comparison.gain if comparison.reference.has_text else comparison.field_accuracy) or 0.0


def _check_documents_apart(splits: Splits) -> None:
    """Separate files are grouped one by one, so a document might hide under two names."""
    placed = [
        (split, PromptedRow.model_validate(task.extra["rows"][0]))
        for split, tasks in splits._asdict().items()
        for task in tasks
    ]
    first: dict[str, tuple[str, PromptedRow]] = {}
    for group, (split, row) in zip(document_groups([r for _, r in placed]), placed, strict=True):
        other_split, other = first.setdefault(group, (split, row))
        if other_split != split:
            raise InputError(
                f"{other.instance_id} is in {other_split} and {row.instance_id} is in {split}, but "
                "they come from one document. That would inflate the gain. Put them in one split."
            )


def _means(groups: Mapping[str, list[Instance]], field: str) -> dict[str, float]:
    means = {name: mean(getattr(i, field) for i in members) for name, members in groups.items()}
    return {name: value for name, value in means.items() if value is not None}


def _consistency(details: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    instances = [Instance(**row) for d in details if d["whole_group"] for row in d["rows"]]
    return {
        track: fmean(group["ocs_at_k"] for group in groups)
        for track, members in by(instances, "track").items()
        if (groups := order_groups(members))
    }
