"""What the analyzer and the editor are told of an objective other than the pass rate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from metaopt.editing.brief import Brief, prompt
from metaopt.editing.calls import CallCost, cost_of
from metaopt.editing.history import list_tasks
from metaopt.editing.table import cell
from metaopt.formatting import amount, count, percent
from metaopt.gateway.transcript import read_call
from metaopt.records import Rollout

COSTED_TASKS = 30  # whose calls are added up; each must be unpacked
LISTED_CALLS = 12  # of one task. Later ones share a row.
OPENING_CHARS = 160
LISTED_REQUIRED = 40


class Step(NamedTuple):
    """The calls at one place in the agent's sequence, to one model."""

    place: int
    role: str


def instructions(name: str, brief: Brief, *more: str) -> str:
    """A system prompt, with the goal that takes the place of its own."""
    return "\n\n".join([*map(prompt, (name, *more)), *_goals(brief)])


def usual_aim(brief: Brief) -> str:
    objective = brief.objective
    if objective.minimize:
        return f"take fewer {objective.minimize}, and keep the {objective.measure}"
    return f"raise the {objective.measure}"


def goal_sections(brief: Brief) -> dict[str, str]:
    context, objective = brief.context, brief.objective
    required = [task.id for task in context.train.values() if objective.must_hold(task)]
    return {
        "Where the cost goes": describe_costs(brief) if objective.minimize else "",
        "Training tasks that must pass": list_tasks(required, context.labels, LISTED_REQUIRED),
    }


def describe_costs(brief: Brief) -> str:
    """Means per task, call by call. Other versions' rollouts would mislead, and are left out."""
    objective, store = brief.objective, brief.context.store
    assert objective.minimize
    own = [rollout for rollout in brief.rollouts if rollout.tree == brief.tree][:COSTED_TASKS]
    if not own:
        return ""
    each = amount(fmean(map(objective.cost, own)), objective.minimize)
    target = store.mean_quality(store.state.reference, "val")
    said = (
        f"On {count(len(own), 'training task')}, this version takes {each} a task, at a"
        f" {objective.measure} of {percent(objective.mean_quality(own))}. On unseen tasks, the"
        f" user's own agent has {percent(target)}."
    )
    return "\n\n".join(filter(None, [said, _calls_table(brief, own)]))


def _calls_table(brief: Brief, rollouts: Sequence[Rollout]) -> str:
    costs: dict[Step, list[CallCost]] = defaultdict(list)
    openings: dict[Step, str] = {}
    for rollout in rollouts:
        for place, call in enumerate(brief.context.store.calls.trace(rollout.scope), start=1):
            costs[step := Step(min(place, LISTED_CALLS + 1), call.role)].append(cost_of(call))
            if step not in openings:
                sent = read_call(call).sent
                openings[step] = cell(" ".join(turn.text for turn in sent), OPENING_CHARS)
    rows = [["call", "model", "calls", *CallCost._fields, "the request's start and end"]]
    for step, made in sorted(costs.items()):
        name = f"{step.place} and later" if step.place > LISTED_CALLS else str(step.place)
        totals = [len(made), *map(sum, zip(*made, strict=True))]
        means = (f"{float(f'{total / len(rollouts):.3g}'):g}" for total in totals)
        rows.append([name, step.role, *means, openings[step]])
    return "Means per task:\n" + "\n".join(map("\t".join, rows)) if costs else ""


def _goals(brief: Brief) -> list[str]:
    objective, goals = brief.objective, []
    if objective.maximize == "score":
        goals.append(prompt("goal_score"))
    if objective.minimize:
        facts = {"unit": objective.minimize, "measure": objective.measure}
        model = f" {prompt('goal_model')}" if objective.candidate_model else ""
        tolerance = f"{100 * objective.tolerance:g}"
        goals.append(prompt("goal_cost", tolerance=tolerance, model=model, **facts))
    return [*goals, *([prompt("goal_must_pass")] if objective.must_pass else [])]
