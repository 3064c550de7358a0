"""From official rows to the tasks that an agent is run on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from metaopt.cdr.answers import ideal_response
from metaopt.cdr.instances import grouped
from metaopt.cdr.rows import PromptedRow, slot_name
from metaopt.cdr.task_files import document_groups
from metaopt.errors import InputError
from metaopt.records import Split, Splits, Task
from metaopt.tasks.columns import SPLIT_SPELLINGS
from metaopt.tasks.rows import loose

Metric = Literal["rs", "rs_at_k", "ocs_at_k"]


class Asked(NamedTuple):
    row: PromptedRow
    variants: list[int]  # the wordings that the agent gets, in the order of its answers


def asked_in(task: Task) -> list[Asked]:
    return [Asked(PromptedRow.model_validate(row), row["asked"]) for row in task.extra["rows"]]


def make_tasks(rows: Sequence[PromptedRow], metric: Metric, k: int, seed: int) -> Iterator[Task]:
    """Make a task of each thing that passes or fails: a wording, a row or an order group."""
    uses = Counter(row.instance_id for row in rows)

    def name_of(placed: tuple[PromptedRow, str]) -> str:
        row = placed[0]
        if metric == "ocs_at_k" and row.order_group_instance_id:
            return row.order_group_instance_id
        prefix = f"{row.source_track or row.track}/" if uses[row.instance_id] > 1 else ""
        return prefix + row.instance_id

    for name, members in grouped(zip(rows, document_groups(rows), strict=True), name_of).items():
        asked = [Asked(row, row.sample(range(len(row.variants)), k, seed)) for row, _ in members]
        row, group = members[0]
        if metric == "rs":
            yield from (_task(f"{name}#{i}", [Asked(row, [i])], group) for i in asked[0].variants)
            continue
        if short := next((each for each in asked if len(each.variants) < k), None):
            raise InputError(
                f"{short.row.instance_id} has {len(short.variants)} wordings, and k is {k}. "
                f"Set k = {len(short.variants)} under [fitness], or build with more --styles."
            )
        yield _task(name, _required(name, asked) if metric == "ocs_at_k" else asked, group)


def check_documents_apart(splits: Splits) -> None:
    """Separate files are grouped one by one, so a document might hide under two names."""
    placed = [
        (split, asked_in(task)[0].row)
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


def _required(name: str, asked: list[Asked]) -> list[Asked]:
    slots = {slot_name(slot) for row, _ in asked for slot in row.required_slots_for_group_success}
    if missing := slots - {slot_name(row.order_slot) for row, _ in asked}:
        raise InputError(f"the order group {name} lacks its slot {min(missing)}. Add that row.")
    return [each for each in asked if not slots or slot_name(each.row.order_slot) in slots]


def _task(name: str, asked: list[Asked], group: str) -> Task:
    inputs = [agent_input(row, index) for row, indices in asked for index in indices]
    expected = [ideal_response(row) for row, indices in asked for _ in indices]
    return Task(
        id=name,
        input=inputs if len(inputs) > 1 else inputs[0],
        expected=expected if len(expected) > 1 else expected[0],
        group=group,
        split=_split(name, {row.split for row, _ in asked if row.split.strip()}),
        extra={"rows": [{**row.model_dump(exclude_defaults=True), "asked": i} for row, i in asked]},
    )


def _split(name: str, labels: set[str]) -> Split | None:
    splits = {SPLIT_SPELLINGS.get(loose(label)) for label in labels}
    if None in splits or len(splits) > 1:
        raise InputError(
            f"the split of {name} is {' and '.join(sorted(labels))!r:.60}. "
            "Write one of train, val and test, or nothing."
        )
    return next(iter(splits), None)


def agent_input(row: PromptedRow, index: int) -> dict[str, str]:
    given = {"request": row.variants[index].user_requirement, "text": row.input_text}
    if row.output_format != "tagged_text":
        given["output_format"] = row.output_format
    return given
