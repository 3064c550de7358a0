"""The benchmark's tables, from scored rows."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from metaopt.cdr.instances import Instance, grouped, mean, order_groups
from metaopt.cdr.rows import CORE_TRACKS

SLOTS = ("pre", "mid", "post")
_BREAKDOWNS = {
    "by_track_family": "track_family",
    "by_benchmark_track": "track",
    "by_source_track": "source_track",
    "by_scoring_profile": "scoring_profile",
    "by_domain": "domain",
    "by_recipe_length": "recipe_length",
}


def summarize(instances: Sequence[Instance], k: int, seed: int) -> dict[str, Any]:
    """The official summary, followed by the figures that the paper works out from it."""
    indices = Counter(index for instance in instances for index in instance.variant_indices)
    tracks = by(instances, "track")
    summary: dict[str, Any] = {
        "track": instances[0].track,
        "num_instances": len(instances),
        "num_variant_predictions": indices.total(),
        "prompt_variant_sample_size": k,
        "prompt_variant_sample_size_for_rs_at_k": k,
        "prompt_variant_sampling_seed": seed,
        "variant_index_counts": {str(index): indices[index] for index in sorted(indices)},
        "overall": means(instances),
    }
    for table, field in _BREAKDOWNS.items():
        summary[table] = {name: means(members) for name, members in by(instances, field).items()}
    summary |= consistency(instances)
    for slot in SLOTS:
        members = [instance for instance in instances if instance.slot == slot]
        summary[f"rs_{slot}@k"] = _rs_at_k(members)
        summary[f"rg_{slot}"] = mean(instance.mean_rg for instance in members)
    return summary | {
        "atomic_mapper_rs@k": _rs_at_k(tracks.get("atomic_m", [])),
        "atomic_filter_rs@k": _rs_at_k(tracks.get("atomic_f", [])),
        "order_by_track": {
            track: consistency(members)
            for track, members in tracks.items()
            if any(member.order_group for member in members)
        },
        "core_average_rs_at_k": mean(_rs_at_k(tracks.get(track, [])) for track in CORE_TRACKS),
        "stop_vs_full_run": stop_vs_full_run(instances),
        "semantic_gap": semantic_gap(instances),
    }


def by(instances: Sequence[Instance], field: str) -> dict[str, list[Instance]]:
    groups = grouped(instances, attrgetter(field))
    return {str(value or "unknown"): groups[value] for value in sorted(groups)}


def means(instances: Sequence[Instance]) -> dict[str, Any]:
    return {
        "num_instances": len(instances),
        "mean_rs": mean(instance.rs for instance in instances) or 0.0,
        "mean_rs_prompt0": mean(instance.rs_prompt0 for instance in instances) or 0.0,
        "mean_rs_at_k": mean(instance.rs_at_k for instance in instances) or 0.0,
        "mean_rg": mean(instance.mean_rg for instance in instances),
        "num_rg_instances": sum(instance.mean_rg is not None for instance in instances),
    }


def consistency(instances: Sequence[Instance]) -> dict[str, Any]:
    groups = order_groups(instances)
    return {
        "num_order_groups": len(groups),
        "ocs_at_k": mean(group["ocs_at_k"] for group in groups),
        "ocs": mean(group["ocs"] for group in groups),
    }


def stop_vs_full_run(instances: Sequence[Instance]) -> dict[str, dict[str, float]]:
    """Count, by slot, whether answers to DROP rows stopped at the filter or ran every step."""
    tables = {}
    for slot, members in by(instances, "slot").items():
        if margins := [margin for member in members for margin in member.stop_margins]:
            tables[slot] = {
                "num_variants": len(margins),
                "closer_to_stop": statistics.fmean(margin > 0 for margin in margins),
                "closer_to_full": statistics.fmean(margin < 0 for margin in margins),
                "tied": statistics.fmean(margin == 0 for margin in margins),
                "mean_margin": statistics.fmean(margins),
                "median_margin": statistics.median(margins),
            }
    return tables


def semantic_gap(instances: Sequence[Instance]) -> dict[str, Any]:
    """How much RS@K falls from a domain's single subtasks to all of them at once."""
    domains = {}
    for track, members in by(instances, "track").items():
        splits = by(members, "benchmark_split")
        atomic = mean(map(_rs_at_k, by(splits.get("atomic", []), "subtask").values()))
        composed = _rs_at_k(splits.get("compositional", []))
        if track not in CORE_TRACKS and atomic is not None and composed is not None:
            domains[track] = {
                "atomic_avg": atomic,
                "compositional": composed,
                "gap": atomic - composed,
            }
    return {"by_domain": domains, "mean_gap": mean(d["gap"] for d in domains.values())}


def _rs_at_k(instances: Sequence[Instance]) -> float | None:
    """The mean RS@K: null without rows, but 0 when all are null, as the official scorer has it."""
    return (mean(instance.rs_at_k for instance in instances) or 0.0) if instances else None
