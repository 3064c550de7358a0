"""A few rollouts on train tasks, chosen to show what would waste a night."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import dataclass
from typing import Any

from metaopt.errors import BudgetExhausted, InputError
from metaopt.evaluation.evaluator import AFRESH, require_graded
from metaopt.objective import Objective
from metaopt.onboarding.check.evidence import likely_objective
from metaopt.reasoning import without_reasoning
from metaopt.records import ReasonCode, Rollout, Task
from metaopt.run.project import Project
from metaopt.search.gate import broken_baseline
from metaopt.search.state import Search

log = logging.getLogger("metaopt")

EDITOR_SECONDS = 20  # a wrong path, flag or key shows sooner
NO_EDIT = "made no edit that could be used"
# What a crash says, and the fix. Only for faults in how the agent is wired to metaopt.
FIXES = {
    "ModuleNotFoundError": "It ran on {python}. Install its packages there or in a .venv in the"
    " repo, or name its interpreter in agent.python. Modules are found from the repo's top.",
    "MODULE_NOT_FOUND": "Run `npm install` in the repo, and commit any file that git ignores.",
    "required positional argument": "An entry is called with the task's input. For several"
    ' parameters, list a column for each: columns = {{ input = ["question", "context"] }}.',
    "string indices must be integers": "The input comes as text. For parsed JSON, annotate the"
    " entry's parameter as `dict`.",
    "EOFError": "The input is all of stdin, so the agent must answer once and then end.",
    "arguments are required": 'To pass the input as an argument, end the command with "$(cat)".',
    "Connection error": "The agent must take its address from the environment, as SDKs do.",
}


@dataclass(frozen=True)
class DryRun:
    tasks: list[Task]
    rollouts: list[Rollout]  # the last ran alone, so its time holds no wait for the others
    again: list[Rollout]  # the first tasks once more, for an agent that is declared repeatable
    editable: list[str]
    dollars: float  # for one rollout, its grading included
    objective: Objective
    reference_dollars: float  # for a rollout on the baseline's own model, if that is another

    def answers(self) -> list[dict[str, Any]]:
        """Each answer beside the one that was expected."""
        return [
            {"task": task.id, "input": task.input, "expected": task.expected}
            | {"answer": None if r.crashed else "\n".join(map(without_reasoning, r.answers))}
            for task, r in zip(self.tasks, self.rollouts, strict=True)
        ]


async def try_baseline(project: Project, search: Search, count: int) -> DryRun:
    repo, tree, train = search.repo, search.population.baseline.tree, project.splits.train
    # Spread at uneven steps, since the kinds of task in a file often come in runs or in turn.
    step = max(len(train) // count, 1)
    tasks = [train[n * step + n % step] for n in range(min(count, len(train)))]
    rollouts = await search.evaluate(tree, tasks[:-1], "check")
    rollouts += await search.evaluate(tree, tasks[-1:], "check")
    require_graded(rollouts)
    if all(rollout.crashed for rollout in rollouts):
        raise _broken(project, search, rollouts[0])
    dollars = search.budget.rollout_dollars.value
    repeats = tasks[:2] if project.is_repeatable else []
    again = await search.evaluate(tree, repeats, f"{AFRESH}check")
    editable = [path for path in repo.files(tree) if not search.context.rules.why_not(path)]
    reference = rollouts
    if search.objective.candidate_model:
        reference = await search.evaluate(search.store.state.reference, tasks[:1], "check")
    objective = search.evaluator.objective = likely_objective(project, search.objective, reference)
    extra = reference[0].dollars if objective.candidate_model else 0
    return DryRun(tasks, rollouts, again, editable, dollars, objective, extra)


async def try_editor_command(project: Project, search: Search, dry_run: DryRun) -> str | None:
    """What came of one edit, which is thrown away. A slow editor is stopped, to bound its cost."""
    if not (project.config.editor.command and "code" in project.mutations):
        return None
    if not any(map(dry_run.objective.can_improve, dry_run.rollouts)):
        return "not tried, since no task failed"
    log.info("Trying editor.command, for up to %d s.", EDITOR_SECONDS)
    attempt = search.store.new_attempt(search.population.baseline)
    try:
        with search.briefing(attempt, dry_run.rollouts) as brief:
            proposals = await asyncio.wait_for(search.mutator.edit(brief, []), EDITOR_SECONDS)
            return f"made an edit, which is thrown away: {proposals[0].summary}"
    except (TimeoutError, BudgetExhausted):
        return "started, and was stopped before it finished"
    attempt = search.store.attempt(attempt.id)
    if attempt.reason_code is ReasonCode.EDITOR_FAILED:
        raise InputError(
            f"{project.file}: editor.command: {attempt.reason.strip()}\nIt starts in a copy of the"
            " agent's repo, and sees only the variables in editor.env and the paths in editor.read."
        )
    return f"{NO_EDIT}: {attempt.reason}"


def _broken(project: Project, search: Search, crash: Rollout) -> InputError:
    fault = broken_baseline(crash, search.store.state.source.left_out)
    python = project.policy("agent", []).python
    fixes = [fix.format(python=python) for sign, fix in FIXES.items() if sign in crash.log]
    if crash.workspace and "No such file" in crash.log:
        fixes.append("It starts in the task's workspace. Its own files are in $METAOPT_AGENT.")
    return InputError("\n".join([str(fault), *fixes]))
