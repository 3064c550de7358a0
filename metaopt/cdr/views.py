"""Scores and built tasks as plain text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from metaopt.cdr.instances import grouped
from metaopt.cdr.summary import SLOTS
from metaopt.formatting import columns, money, percent

_BREAKDOWNS = {"by_benchmark_track": "track", "by_domain": "domain", "by_recipe_length": "steps"}


def scores_text(summary: Mapping[str, Any]) -> str:
    at_k = f"@{summary['prompt_variant_sample_size'] or 'all'}"

    def means(title: str, rows: Mapping[str, Any]) -> str:
        keys = ("num_instances", "mean_rs", "mean_rs_at_k", "mean_rg")
        return _table([title, "tasks", "RS", f"RS{at_k}", "RG"], rows, keys)

    slots = {
        slot: {"rs": summary[f"rs_{slot}@k"], "rg": summary[f"rg_{slot}"]}
        | summary["stop_vs_full_run"].get(slot, {})
        for slot in SLOTS
        if summary[f"rs_{slot}@k"] is not None
    }
    orders = summary["order_by_track"]
    tables = [
        means("", {"overall": summary["overall"]}),
        *(means(title, summary[key]) for key, title in _BREAKDOWNS.items()),
        _table(
            ["order", "groups", f"OCS{at_k}", "OCS"],
            orders and {"overall": summary, **orders},
            ("num_order_groups", "ocs_at_k", "ocs"),
        ),
        _table(
            ["filter slot", f"RS{at_k}", "RG", "stopped", "ran on"],
            slots,
            ("rs", "rg", "closer_to_stop", "closer_to_full"),
        ),
        _table(
            ["semantic gap", "atomic", "composed", "gap"],
            summary["semantic_gap"]["by_domain"],
            ("atomic_avg", "compositional", "gap"),
        ),
    ]
    return "\n\n".join(filter(None, tables))


def comparison_text(summaries: Mapping[str, Mapping[str, Any]]) -> str:
    """A column for each file, and a line for each figure that the paper compares."""

    def figures(summary: Mapping[str, Any]) -> dict[str, Any]:
        at_k = f"@{summary['prompt_variant_sample_size'] or 'all'}"
        tracks = {"overall": summary["overall"], **summary["by_benchmark_track"]}
        orders = summary["order_by_track"]
        return {
            "model": summary["model"],
            "mode": summary["prompt_mode"],
            "tasks": summary["overall"]["num_instances"],
            **{f"RS{at_k} {name}": track["mean_rs_at_k"] for name, track in tracks.items()},
            **{f"RG {name}": track["mean_rg"] for name, track in tracks.items()},
            **{f"OCS{at_k} {name}": track["ocs_at_k"] for name, track in orders.items()},
        }

    by_file = {file: figures(summary) for file, summary in summaries.items()}
    names = dict.fromkeys(name for found in by_file.values() for name in found)
    rows = {name: {file: found.get(name) for file, found in by_file.items()} for name in names}
    return _table(["", *by_file], rows, list(by_file))


def predictions_text(report: Mapping[str, Any]) -> str:
    written = f"Wrote {report['answers']:,} answers to {report['file']}."
    dollars = report["spent_dollars"]
    spent = "The model's price is not known." if dollars is None else f"Spent: {money(dollars)}."
    return f"{scores_text(report['scores'])}\n\n{written} {spent}"


def track_counts(rows: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, int]]:
    tracks = grouped(rows, lambda row: str(row.get("source_track") or "unknown"))
    return {
        track: {
            "tasks": len(members),
            "texts": len({row["input_text"] for row in members}),
            "recipes": len({str(row.get("operator_sequence")) for row in members}),
            "drops": sum(row.get("reference_status") == "DROP" for row in members),
        }
        for track, members in tracks.items()
    }


def counts_text(counts: Mapping[str, Mapping[str, int]]) -> str:
    keys = ("tasks", "texts", "recipes", "drops")
    return _table(["track", *keys], counts, keys)


def _table(header: Sequence[str], rows: Mapping[str, Any], keys: Sequence[str]) -> str:
    lines = [
        header,
        *([repr(name)[1:-1], *(_cell(rows[name].get(k)) for k in keys)] for name in rows),
    ]
    return "\n".join(columns(lines)) if rows else ""


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return repr(value)[1:-1]
    return f"{value:,}" if isinstance(value, int) else percent(value)
