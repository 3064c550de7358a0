"""The scores of one row, and of one order group."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from metaopt.cdr.metrics import AnswerMetrics
from metaopt.cdr.rows import TaskRow, slot_name

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are not null."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class VariantResult(NamedTuple):
    """One variant's answer. All but `variant` are null if its request failed."""

    variant: int
    success: bool | None = None
    gain: float | None = None
    stop_margin: int | None = None

    @classmethod
    def of(cls, variant: int, comparison: AnswerMetrics | None) -> VariantResult:
        if comparison is None:
            return cls(variant)
        return cls(variant, comparison.success, comparison.gain, comparison.stop_margin)


class Instance(NamedTuple):
    """One row's scores, as plain JSON values so that a grade can store them."""

    instance_id: str
    track: str
    source_track: str
    track_family: str
    scoring_profile: str
    benchmark_split: str
    subtask: str
    domain: str
    recipe_length: int
    order_group: str
    slot: str
    required_slots: list[str]
    variant_indices: list[int]
    rs: float
    rs_at_k: bool | None
    rs_prompt0: bool | None
    mean_rg: float | None
    stop_margins: list[int]

    @classmethod
    def of(cls, row: TaskRow, outcomes: Sequence[VariantResult], k: int, seed: int) -> Instance:
        indices = [outcome.variant for outcome in outcomes]
        sampled = [outcomes[position].success for position in row.sample(indices, k, seed)]
        complete = len(sampled) >= max(k, 1) and None not in sampled
        return cls(
            instance_id=row.instance_id,
            track=row.track,
            source_track=row.source_track,
            track_family=row.track_family,
            scoring_profile=row.profile,
            benchmark_split=row.benchmark_split,
            subtask=row.operator or row.source_track,
            domain=row.domain,
            recipe_length=row.recipe_length or len(row.operator_sequence),
            order_group=row.order_group_instance_id,
            slot=slot_name(row.order_slot),
            required_slots=[slot_name(slot) for slot in row.required_slots_for_group_success],
            variant_indices=indices,
            rs=mean(outcome.success for outcome in outcomes) or 0.0,
            rs_at_k=any(sampled) if complete else None,
            rs_prompt0=next((o.success for o in outcomes if o.variant == 0), None),
            mean_rg=mean(outcome.gain for outcome in outcomes),
            stop_margins=[o.stop_margin for o in outcomes if o.stop_margin is not None],
        )


def order_groups(instances: Iterable[Instance]) -> list[dict[str, Any]]:
    groups = grouped((i for i in instances if i.order_group), lambda i: i.order_group)
    return [_order_group(name, groups[name]) for name in sorted(groups)]


def _order_group(name: str, members: list[Instance]) -> dict[str, Any]:
    required = next((member.required_slots for member in members if member.required_slots), [])
    missing = [slot for slot in required if all(member.slot != slot for member in members)]
    counted = [member for member in members if member.slot in required or not required]

    def consistent(successes: list[bool | None]) -> bool | None:
        return None if missing or None in successes else all(successes)

    return {
        "order_group_instance_id": name,
        "slot_count": len(members),
        "required_slots_for_group_success": required,
        "missing_required_slots": missing,
        "ocs_at_k": consistent([member.rs_at_k for member in counted]),
        "ocs": consistent([member.rs_prompt0 for member in counted]),
    }
