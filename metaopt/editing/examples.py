"""Worked examples as a mutation: add, swap or drop train examples in one JSONL file."""

from __future__ import annotations

import json
import random
from contextlib import suppress

from metaopt.editing.brief import Brief, NoEdit, Proposal, Trace
from metaopt.editing.rules import Refused
from metaopt.editing.workspace import Workspace

COMFORTABLE = 24  # examples; as a file nears this, swaps and drops take over from additions
MOST_ADDED = 4  # at once: a single example seldom moves a score by more than its noise
DRAWS = 8


async def change_examples(brief: Brief) -> Proposal:
    bench, path = brief.bench, brief.bench.config.agent.examples or ""
    rng = random.Random(f"{bench.config.search.seed} {brief.attempt.id}")
    workspace = Workspace(bench.repo, bench.rules, brief.tree)
    text = workspace.read(path) if bench.repo.entry(brief.tree, path) else ""
    lines = [
        line
        for line in text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
        if line.strip()
    ]
    offers = _offers(brief, brief.failures, lines) or _offers(brief, brief.passes, lines)
    for draw in range(DRAWS):
        # Fewer on later draws, since long examples may have broken the size limit.
        changed, summary = _draw(lines, offers, max(MOST_ADDED - draw, 1), rng)
        workspace.tree = brief.tree
        with suppress(Refused):
            workspace.write(path, "".join(f"{line}\n" for line in changed), create=True)
            bench.rules.check(brief.tree, workspace.tree)
            if not brief.earlier_attempt(workspace.tree):
                return Proposal(workspace.tree, summary, _diagnosis(brief))
    raise NoEdit("No new change to the worked examples is left for these tasks.")


def _draw(
    lines: list[str], offers: dict[str, str], most: int, rng: random.Random
) -> tuple[list[str], str]:
    """New examples go last, so that a provider's cache of the earlier ones still serves."""
    crowded = min(len(lines) / COMFORTABLE, 1) ** 2
    if offers and rng.random() >= crowded:
        tasks = rng.sample(list(offers), min(len(offers), most))
        summary = f"Add to the examples: train task{'s' * (len(tasks) > 1)} {', '.join(tasks)}"
        return [*lines, *(offers[task] for task in tasks)], summary
    place = rng.randrange(len(lines) or 1)
    rest = lines[:place] + lines[place + 1 :]
    if offers and rng.random() < 0.7:
        task = rng.choice(list(offers))
        return [*rest, offers[task]], f"Swap example {place + 1} for train task {task}"
    return rest, f"Drop example {place + 1}"


def _offers(brief: Brief, traces: list[Trace], present: list[str]) -> dict[str, str]:
    """Lines by task id. Where a task has no answer key, a passing answer stands in."""
    fitness, offers = brief.bench.evaluator.fitness, {}
    for task, rollout in traces:
        own = (fitness.inputs(task)[0], rollout.answers[0]) if rollout.passed else None
        if example := fitness.worked_example(task) or own:
            asked = example[0]
            if asked != task.input:
                with suppress(ValueError):
                    asked = json.loads(asked)
            offers[task.id] = json.dumps({"input": asked, "output": example[1]}, ensure_ascii=False)
    return {task: line for task, line in offers.items() if line not in present}


def _diagnosis(brief: Brief) -> str:
    failures = [
        f"- {task.id}: {r.feedback.partition(chr(10))[0][:200]}" for task, r in brief.failures
    ]
    return "\n".join(["Failing train tasks:", *failures[:8]]) if failures else ""
