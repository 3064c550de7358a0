"""What the test split can and cannot show, under the run's objective."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from metaopt.errors import InputError
from metaopt.formatting import count
from metaopt.objective import Objective, needs_scores
from metaopt.records import Rollout
from metaopt.run.objectives import too_tight
from metaopt.run.project import Project
from metaopt.search.final import REPEATS, may_repeat
from metaopt.search.gate import nothing_to_minimize
from metaopt.search.must_pass import required_tasks
from metaopt.stats import (
    NOISY_SHARE,
    least_wins,
    paired_saving,
    smallest_detectable_gain,
    tasks_to_rule_out,
)

TELLING = 20  # tries, below which their pass rate says too little and a half is assumed
FEW_TASKS = 30  # in test, below which the limits are spelled out
WEAK_EVIDENCE = 0.3  # few runs gain more than this


def likely_objective(project: Project, stated: Objective, tried: list[Rollout]) -> Objective:
    """The one that a run will follow, if val goes as these train tasks did."""
    if stated.minimize and not any(map(stated.cost, tried)):
        raise InputError(f"{project.file}: {nothing_to_minimize(stated.minimize)}")
    if not project.config.objective.maximize and needs_scores(tried):
        return replace(stated, maximize="score", is_automatic=True)
    return stated


def evidence(project: Project, objective: Objective, tried: list[Rollout]) -> dict[str, Any]:
    """Tasks of one group may pass and fail together, and at worst count as one."""
    test, tolerance = project.splits.test, objective.tolerance
    rate = (sum(r.passed for r in tried) + 1) / (len(tried) + 2) if len(tried) >= TELLING else 0.5
    groups = [task.group for task in test]
    sizes = Counter((task.group, None if task.group else task.id) for task in test).values()
    independent = len(test) ** 2 // sum(size**2 for size in sizes)
    alike = [1.0] * len(test)
    margin = objective.margin(groups)
    found = {
        "assumed_pass_rate": rate,
        "smallest_detectable_gain": smallest_detectable_gain(len(test), rate),
        "smallest_detectable_gain_in_groups": smallest_detectable_gain(independent, rate),
        "unchanged_margin": margin,  # the interval's half-width if no task changes at all
    }
    if objective.minimize:
        found["tasks_for_tolerance"] = tasks_to_rule_out(tolerance, 0)
        found["tasks_for_tolerance_if_noisy"] = tasks_to_rule_out(tolerance, NOISY_SHARE)
        found["smallest_saving"] = _outweighing(-paired_saving(alike, alike, groups=groups).low)
    elif objective.maximize == "score":
        found["smallest_score_gain"] = _outweighing(margin)
    return found


def describe_objective(project: Project, objective: Objective) -> str:
    said = objective.describe()
    required = Counter(each.split for each in required_tasks(objective, project.splits))
    spread = ", ".join(f"{number} in {split}" for split, number in required.items())
    said += f" ({spread})" if required else ""
    if objective.is_automatic:
        said += ". These tasks got partial scores and no pass; if a val task passes, passes count"
    return said


def describe_evidence(
    project: Project, objective: Objective, found: Mapping[str, Any]
) -> list[str]:
    size = len(project.splits.test)
    if objective.minimize:
        lines = list(_for_savings(objective, size, found))
    else:
        shown = _for_scores(found) if objective.maximize == "score" else _for_passes(found)
        lines = [f"{size} test tasks {shown}"]
    if size < FEW_TASKS and not objective.minimize:
        if objective.maximize == "pass_rate":
            wins = least_wins(size)
            lines.append(
                f"One trial says `improved` only if {wins} or more are won, with none lost"
                if wins
                else "One trial could not say `improved` even if all were won"
            )
        lines.append(
            "They cannot show a small gain, or that an edit is harmless: with no task changed,"
            f" the interval is still ±{100 * found['unchanged_margin']:.0f} points"
        )
    if may_repeat(size, project.is_repeatable):
        lines.append(
            f"If results vary on val, each runs {1 + REPEATS} times as the budget allows. That"
            " lessens noise, and does not make up for missing tasks"
        )
    return lines


def weak_evidence(objective: Objective, found: Mapping[str, Any]) -> Iterator[str]:
    yield from too_tight(objective, found["unchanged_margin"])
    name = "smallest_score_gain" if objective.maximize == "score" else "smallest_detectable_gain"
    if not objective.minimize and (found[name] or 1) > WEAK_EVIDENCE:
        yield "With so few test tasks, even a real gain is likely to end `inconclusive`. Add tasks."


def _outweighing(margin: float) -> float | None:
    """The change in every task that outweighs the unseen loss behind this margin."""
    return margin / (1 - margin) if margin < 0.5 else None


def _for_passes(found: Mapping[str, Any]) -> str:
    gain, grouped = (found[f"smallest_detectable_gain{end}"] for end in ("", "_in_groups"))
    start = f"from a pass rate of {found['assumed_pass_rate']:.0%}"
    if gain is None:
        return f"are too few to show a gain reliably, {start}"
    shown = f"show a gain of {100 * gain:.0f} points four times in five, {start}"
    if grouped == gain:
        return shown
    at_worst = f"it takes {100 * grouped:.0f}" if grouped else "they are too few"
    return f"{shown}; if a group's tasks pass or fail together, {at_worst}"


def _for_scores(found: Mapping[str, Any]) -> str:
    if not (gain := found["smallest_score_gain"]):
        return "are too few to show any gain in the mean score"
    return f"show a gain of {100 * gain:.0f} points in the mean score, if every task gains alike"


def _for_savings(objective: Objective, size: int, found: Mapping[str, Any]) -> Iterator[str]:
    if saving := found["smallest_saving"]:
        yield f"{size} test tasks show a saving of {saving:.0%}, if every task saves alike"
    else:
        yield f"{size} test tasks are too few to show any saving"
    if not (quiet := found["tasks_for_tolerance"]):
        yield "No number of tasks shows a loss of exactly 0, so quality would have to rise"
        return
    yield (
        f"To show that at most {100 * objective.tolerance:g} points are lost takes"
        f" {count(quiet, 'test task')} if no result changes, and about"
        f" {found['tasks_for_tolerance_if_noisy']:,} if {NOISY_SHARE:.0%} change by chance"
    )
