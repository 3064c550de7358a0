"""A comparison with the baseline in words, under any objective."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from metaopt.formatting import amount, count, percent, points

Result = Mapping[str, Any]  # as from `Record.comparison_json`, or a report

MUCH_COSTLIER = 1.5  # times the baseline's cost per task
NOTICED_SECONDS = 1.0  # A smaller rise in time may be the machine's doing.


def interval(gain: Mapping[str, float]) -> str:
    return (
        f"{points(gain['estimate'])} points"
        f" (95% interval {points(gain['low'])} to {points(gain['high'])})"
    )


def describe_change(result: Result) -> str:
    """What the candidate does against the baseline, to follow "on 30 tasks"."""
    objective = result["objective"]
    verb = "has a mean score of" if objective["maximize"] == "score" else "passes"
    quality = (
        f"{verb} {percent(result['best'])} against {percent(result['baseline'])}, a change of"
        f" {interval(result['gain'])}"
    )
    if not (saving := result["saving"]):
        return f"it {quality}."
    unit = objective["minimize"]
    old, new = (amount(cost[unit], unit) for cost in result["test_per_task"].values())
    estimate, low, high = (f"{saving[name]:.0%}" for name in ("estimate", "low", "high"))
    return (
        f"it takes {new} a task against {old}, a saving of {estimate} (95% interval {low} to"
        f" {high}). It {quality}, {_against_tolerance(result)}."
    )


def verdict_details(result: Result) -> list[str]:
    """What goes with every verdict: tasks won and lost, the cost, and the must-pass tasks."""
    if not result.get("gain"):
        return []
    objective, trials = result["objective"], result["trials"]
    each = f", over {trials} trials of each" if trials > 1 else ""
    lines = [f"It won {count(result['wins'], 'task')} and lost {result['losses']:,}{each}."]
    lines += [*_higher_cost(result), *_must_pass(result["must_pass"])]
    if table := objective["candidate_model"]:
        lines.append(ship_with(table))
    if objective["is_automatic"]:
        lines.append("Mean scores are compared, since the baseline had partial scores and no pass.")
    return lines


def ship_with(table: str) -> str:
    return f"It ran on [models.{table}], so ship it with that model."


def _against_tolerance(result: Result) -> str:
    gain, tolerance = result["gain"], result["objective"]["tolerance"]
    allowed = f"the tolerance of {100 * tolerance:g}"
    if gain["low"] >= -tolerance:
        return f"which is within {allowed}"
    if gain["high"] < -tolerance:
        return f"which is a loss beyond {allowed}"
    return f"which does not rule out a loss beyond {allowed}"


def _higher_cost(result: Result) -> Iterator[str]:
    if not (costs := result["test_per_task"]):
        return
    old, new = costs["baseline"], costs["best"]
    spent = next((unit for unit in ("dollars", "tokens") if new[unit]), None)
    units = [spent, "seconds" if new["seconds"] - old["seconds"] >= NOTICED_SECONDS else None]
    for unit in filter(None, units):
        if unit != result["objective"]["minimize"] and new[unit] >= MUCH_COSTLIER * old[unit]:
            verb, noun = ("takes", "as long") if unit == "seconds" else ("costs", "as much")
            times = f"{new[unit] / old[unit]:.1f} times {noun}" if old[unit] else "more"
            yield (
                f"Warning: it {verb} {times} per task, {amount(new[unit], unit)} against"
                f" {amount(old[unit], unit)}."
            )


def _must_pass(found: Mapping[str, int] | None) -> Iterator[str]:
    if not found:
        return
    tasks = count(found["tasks"], "must-pass task")
    if found["broken"]:
        yield f"Warning: it broke {found['broken']:,} of the {tasks}, so it must not be shipped."
    elif found["unchecked"]:
        yield f"Warning: {found['unchecked']:,} of the {tasks} could not be checked."
    else:
        yield f"It broke none of the {tasks}."
