"""Worked examples as a mutation: add, swap or drop train examples in one JSONL file."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from rapidfuzz.distance import Prefix

from metaopt.editing.brief import Brief, Cause, NoEdit, Proposal, Trace
from metaopt.editing.rules import Refused
from metaopt.editing.table import cell
from metaopt.editing.workspace import Workspace
from metaopt.formatting import count, one_line
from metaopt.records import as_text, leaves
from metaopt.text import json_object_in

COMFORTABLE = 24  # examples; as a file nears this, swaps and drops take over from additions
MOST_ADDED = 4  # at once: a single example seldom moves a score by more than its noise
DRAWS = 8
LONGEST_FEEDBACK = 200
QUOTED = 64  # characters of examples in a summary, which must fit a commit's subject


async def change_examples(brief: Brief, causes: Sequence[Cause]) -> list[Proposal]:
    context, path = brief.context, brief.context.config.agent.examples or ""
    rng = random.Random(f"{context.config.search.seed} {brief.attempt.id}")
    workspace = Workspace(context.repo, context.rules, brief.tree)
    text = workspace.read(path) if context.repo.entry(brief.tree, path) else ""
    lines = [
        line
        for line in text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
        if line.strip()
    ]
    offers = _offers(brief, brief.failures, lines) or _offers(brief, brief.passes, lines)
    quote = partial(_quote, inputs={_input_of(line) for line in (*lines, *offers.values())})
    for draw in range(DRAWS):
        # Fewer on later draws, since long examples may have broken the size limit.
        changed, summary, tasks = _draw(lines, offers, max(MOST_ADDED - draw, 1), rng, quote)
        workspace.tree = brief.tree
        with suppress(Refused):
            workspace.write(path, "".join(f"{line}\n" for line in changed), create=True)
            context.rules.check(brief.tree, workspace.tree)
            if not brief.earlier_attempt(workspace.tree):
                return [Proposal(workspace.tree, summary, _diagnosis(brief, tasks), tasks)]
    raise NoEdit("No new change to the worked examples is left for these tasks.")


def _draw(
    lines: list[str],
    offers: dict[str, str],
    most: int,
    rng: random.Random,
    quote: Callable[[str, int], str],
) -> tuple[list[str], str, list[str]]:
    """New examples go last, so that a provider's cache of the earlier ones still serves."""
    crowded = min(len(lines) / COMFORTABLE, 1) ** 2
    if offers and rng.random() >= crowded:
        tasks = rng.sample(list(offers), min(len(offers), most))
        added = [offers[task] for task in tasks]
        quoted = ", ".join(quote(line, QUOTED // len(added)) for line in added)
        return [*lines, *added], f"Add {count(len(added), 'example')}: {quoted}", tasks
    place = rng.randrange(len(lines) or 1)
    rest = lines[:place] + lines[place + 1 :]
    if offers and rng.random() < 0.7:
        task = rng.choice(list(offers))
        old, new = (quote(line, QUOTED // 2) for line in (lines[place], offers[task]))
        return [*rest, offers[task]], f"Swap the example {old} for {new}", [task]
    return rest, f"Drop the example {quote(''.join(lines[place : place + 1]), QUOTED)}", []


def _quote(line: str, chars: int, inputs: set[str]) -> str:
    """An example's input from where it differs from the others', and its output if that fits."""
    example, asked = json_object_in(line) or {}, _input_of(line)
    shared = max((Prefix.similarity(asked, other) for other in inputs - {asked}), default=0)
    if len(asked) > chars and shared > chars // 2:
        asked = "…" + asked[asked.rfind(" ", 0, shared) + 1 :]
    if chars < QUOTED // 2 or "output" not in example:
        return f'"{one_line(asked, chars)}"'
    output = one_line(as_text(example["output"]), chars // 3)
    return f'"{one_line(asked, chars - len(output))}" → {output}'


def _input_of(line: str) -> str:
    return " ".join(map(as_text, leaves((json_object_in(line) or {}).get("input", line))))


def _offers(brief: Brief, traces: list[Trace], present: list[str]) -> dict[str, str]:
    """Lines by task id. Where a task has no answer key, a passing answer stands in."""
    fitness, offers = brief.context.evaluator.fitness, {}
    for task, rollout in traces:
        own = (fitness.inputs(task)[0], rollout.answers[0]) if rollout.passed else None
        if example := fitness.worked_example(task) or own:
            asked = example[0]
            if asked != task.input:
                with suppress(ValueError):
                    asked = json.loads(asked)
            offers[task.id] = json.dumps({"input": asked, "output": example[1]}, ensure_ascii=False)
    return {task: line for task, line in offers.items() if line not in present}


def _diagnosis(brief: Brief, tasks: Sequence[str]) -> str:
    failures = [
        f"- {task.id}: {cell(rollout.feedback, LONGEST_FEEDBACK)}"
        for task, rollout in brief.failures
        if task.id in tasks
    ]
    if tasks and not failures:
        return "No failing train task had an answer left to show, so these are ones that pass."
    return "\n".join(["The agent failed these train tasks:", *failures]) if failures else ""
