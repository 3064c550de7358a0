"""Grades an agent's answers to one task, and sums many grades up for the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from metaopt.cdr.agent_tasks import Metric, asked_in
from metaopt.cdr.answers import parse_answer
from metaopt.cdr.failures import Failure, classify
from metaopt.cdr.instances import Instance, VariantResult, grouped, mean
from metaopt.cdr.metrics import AnswerMetrics, Reference
from metaopt.cdr.summary import SLOTS, by, consistency, semantic_gap, stop_vs_full_run
from metaopt.records import Grade, Task

_MOST_NOTES = 4  # different failures that one task's feedback explains


def grade_answers(task: Task, responses: Sequence[str], metric: Metric) -> Grade:
    instances: list[Instance] = []
    credits: list[float] = []
    failures: dict[int, Failure] = {}  # by the answer's number
    forgiven = set()  # failed answers whose row has another that succeeds
    for row, variants in asked_in(task):
        reference, outcomes, first = Reference(row), [], len(credits) + 1
        for index in variants:
            response = responses[len(credits)]
            comparison = AnswerMetrics(reference, parse_answer(response, row.output_format))
            outcomes.append(VariantResult.of(index, comparison))
            credits.append(_credit(comparison))
            if failure := classify(comparison, response):
                failures[len(credits)] = failure
        instances.append(Instance.of(row, outcomes, k=0, seed=0))
        if instances[-1].rs_at_k:
            forgiven |= set(range(first, len(credits) + 1))
    alike = grouped(sorted(failures, key=forgiven.__contains__), failures.__getitem__)
    notes = [
        f"Answer {', '.join(map(str, numbers))}: {failure}" if len(credits) > 1 else str(failure)
        for failure, numbers in alike.items()
    ]
    details = _details(metric, instances, [failure.fault.value for failure in failures.values()])
    passed = all(instance.rs_at_k for instance in instances)
    return Grade(passed, fmean(credits), "\n".join(notes[:_MOST_NOTES]), details)


def unanswered_details(task: Task, metric: Metric) -> dict[str, Any]:
    """The official scorer leaves a failed request out. A candidate's own crash is a failure."""
    instances = []
    for row, variants in asked_in(task):
        gain = 0.0 if Reference(row).has_text else None
        instances.append(
            Instance.of(row, [VariantResult(i, False, gain) for i in variants], k=0, seed=0)
        )
    return _details(metric, instances, ["no_answer"])


def _details(metric: Metric, instances: list[Instance], faults: list[str]) -> dict[str, Any]:
    return {"metric": metric, "rows": [row._asdict() for row in instances], "faults": faults}


def _credit(comparison: AnswerMetrics) -> float:
    if comparison.success:
        return 1.0
    return (comparison.gain if comparison.reference.has_text else comparison.field_accuracy) or 0.0


def report_tables(details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
    graded = [detail for detail in details if "rows" in detail]
    metrics = {detail["metric"] for detail in graded}
    instances = [Instance(**row) for detail in graded for row in detail["rows"]]
    tracks = by(instances, "track")
    faults = Counter(fault for detail in graded for fault in detail["faults"])
    stops = stop_vs_full_run(instances)
    tables = {
        "RS by track": _means(tracks, "rs"),
        "RG by track": _means(tracks, "mean_rg"),
        "RS by domain": _means(by(instances, "domain"), "rs"),
        "RS by recipe length": _means(by(instances, "recipe_length"), "rs"),
        "RS by filter slot": _means(by([i for i in instances if i.slot in SLOTS], "slot"), "rs"),
        "Ran on after DROP, by slot": {slot: stops[slot]["closer_to_full"] for slot in stops},
        "Share of failures": {name: count / faults.total() for name, count in faults.most_common()},
    }
    if metrics - {"rs"}:  # under "rs" a grade holds one wording of its row
        gaps = semantic_gap(instances)["by_domain"]
        tables["RS@K by track"] = _means(tracks, "rs_at_k")
        tables["Atomic to compositional gap"] = {name: gaps[name]["gap"] for name in gaps}
        shares = {track: consistency(members)["ocs_at_k"] for track, members in tracks.items()}
        tables["OCS@K by track"] = {track: s for track, s in shares.items() if s is not None}
    return {title: table for title, table in tables.items() if table}


def _means(groups: Mapping[str, list[Instance]], field: str) -> dict[str, float]:
    means = {name: mean(getattr(i, field) for i in members) for name, members in groups.items()}
    return {name: value for name, value in means.items() if value is not None}
