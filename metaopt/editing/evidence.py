"""A round's evidence: a summary to start from, and files of raw traces and earlier attempts."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial

from metaopt.editing.brief import Brief, Cause, prompt
from metaopt.editing.calls import describe_calls
from metaopt.editing.goals import goal_sections, usual_aim
from metaopt.editing.history import describe_attempt, describe_history, list_tasks
from metaopt.editing.table import results_table
from metaopt.git.files import decode
from metaopt.records import Attempt, Outcome, Rollout, as_text
from metaopt.text import clip

FOLDER = "evidence:"  # cannot be mistaken for a folder of the repo
WHOLE = sys.maxsize
CONTRAST = 12  # passing tasks in the summary
SHORT_CASES = 3  # for a model with a small context


class Evidence:
    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        self._labels = brief.context.labels
        self._failures = [trace.rollout for trace in brief.failures]
        self._passes = [trace.rollout for trace in brief.passes]
        self.files: dict[str, Callable[[], str]] = {
            "failures.tsv": partial(self._table, self._failures, WHOLE),
            "passes.tsv": partial(self._table, self._passes, WHOLE),
            "history/index.md": partial(describe_history, brief.history, self._labels, WHOLE),
        }
        self.read = cache(lambda name: self.files[name]())
        self.records: dict[str, Rollout | Attempt] = {}  # for the files that show just one
        for attempt in brief.history:
            path = f"history/{attempt.id}.md"
            self.files[path], self.records[path] = partial(self._attempt_page, attempt), attempt
        self.add_traces("traces", brief.rollouts)

    def add_traces(self, folder: str, rollouts: Sequence[Rollout]) -> None:
        for rollout in rollouts:
            name = re.sub(r"[^\w-]", lambda c: f"%{ord(c[0]):x}", self._labels[rollout.task])
            is_solved = self.brief.objective.is_solved(rollout)
            path = f"{folder}/{'pass' if is_solved else 'fail'}-{name[-100:]}.md"
            self.files[path], self.records[path] = partial(self._trace_page, rollout), rollout

    def summary(self, chars: int) -> str:
        """Where the work starts, in about `chars` characters. The rest is a tool call away."""
        brief, context = self.brief, self.brief.context
        lineage = context.repo.lineage(brief.attempt.parent.id)[1:]
        subjects = "\n".join(f"- {message.splitlines()[0]}" for _, message in lineage)
        lessons = "\n".join(f"- {lesson}" for lesson in context.store.state.lessons)
        claimed = {task for cause in brief.others for task in cause.tasks}
        failures = [rollout for rollout in self._failures if rollout.task not in claimed]
        sections = {
            **goal_sections(brief),
            "Edits that this version already has": clip(subjects, chars // 20),
            "Earlier attempts, each with its reasons and diff in evidence:history/NUMBER.md": (
                describe_history(brief.history, self._labels, chars // 10) if brief.history else ""
            ),
            "Lessons from an earlier run": clip(lessons, chars // 12),
            "Other editors are working on these now; leave them": "\n".join(
                f"- {cause.title}: {list_tasks(cause.tasks, self._labels)}"
                for cause in brief.others
            ),
            "Set aside as mislabelled": list_tasks(
                list(context.store.state.mislabelled), self._labels
            ),
            f"One {'costly' if brief.objective.minimize else 'failing'} trace": self._sample_trace(
                chars // 10
            ),
            "For this round": brief.hint,
        }
        return prompt(
            "evidence",
            notes=clip(brief.notes, chars // 6) or f"None given: {usual_aim(brief)}.",
            start=context.config.agent.entry or context.config.agent.command or "a Python function",
            fitness=" ".join(context.evaluator.fitness.describe().split()),
            limits=context.rules.describe(brief.tree),
            passed=len(self._passes),
            known=len(brief.rollouts),
            failures=self._table(failures or self._failures, chars * 3 // 4),
            passes=self._table(self._passes[:CONTRAST], chars // 20),
            more="\n\n".join(f"# {title}\n\n{text}" for title, text in sections.items() if text),
        )

    def digest(self, chars: int) -> str:
        """The evidence for a model with room for only a few lines."""
        shown = (self._failures or self._passes)[:SHORT_CASES]
        share = chars // 5 // max(len(shown), 1)
        tried = [a for a in self.brief.history if a.summary and a.outcome is not Outcome.ACCEPTED]
        return prompt(
            "digest",
            notes=clip(self.brief.notes, chars // 5) or f"{usual_aim(self.brief).capitalize()}.",
            tried=describe_history(tried, self._labels, chars // 5),
            cases="\n\n".join(
                f"Input: {clip(self._inputs(rollout), share)}\n"
                f"Answer: {clip(' '.join(rollout.answers) or rollout.log, share)}\n"
                f"Grader: {clip(rollout.feedback, share)}"
                for rollout in shown
            ),
            hint=clip(self.brief.hint, chars // 2),
        )

    def describe_causes(self, causes: Sequence[Cause]) -> str:
        return "\n\n".join(
            f"# Cause {number}: {cause.title}\n{cause.explanation}".rstrip()
            + (f"\nTasks: {list_tasks(cause.tasks, self._labels)}" if cause.tasks else "")
            for number, cause in enumerate(causes, start=1)
        )

    def _table(self, rollouts: Sequence[Rollout], chars: int) -> str:
        return results_table(self.brief.context, rollouts, self.brief.tree, chars)

    def _sample_trace(self, chars: int) -> str:
        """A trace is shown only where it holds more than the table does."""
        objective, shown = self.brief.objective, self._failures
        if objective.minimize:
            own = (rollout for rollout in self.brief.rollouts if rollout.tree == self.brief.tree)
            shown = sorted(own, key=objective.cost, reverse=True)
        telling = (rollout for rollout in shown if rollout.calls or rollout.log)
        return next((clip(self._trace_page(rollout), chars) for rollout in telling), "")

    def _inputs(self, rollout: Rollout) -> str:
        context = self.brief.context
        return "\n\n".join(context.evaluator.fitness.inputs(context.train[rollout.task]))

    def _trace_page(self, rollout: Rollout) -> str:
        context = self.brief.context
        expected, objective = context.train[rollout.task].expected, self.brief.objective
        calls = describe_calls(context.store.calls.trace(rollout.scope), bool(objective.minimize))
        sections = {
            "Grader's feedback": rollout.feedback,
            "Input": self._inputs(rollout),
            "Expected": "" if expected is None else as_text(expected),
            **rollout.workspace,
            "Model calls": "\n\n".join(calls),
            "Log": rollout.log,
            "Agent's answer": "\n\n".join(rollout.answers),
        }
        verdict = "pass" if objective.is_solved(rollout) else "crash" if rollout.crashed else "fail"
        title = f"# Task {self._labels[rollout.task]}: {verdict}, score {rollout.score:.2f}"
        return "\n\n".join(
            [title, *(f"## {name}\n{text}" for name, text in sections.items() if text)]
        )

    def _attempt_page(self, attempt: Attempt) -> str:
        repo, mutant = self.brief.context.repo, attempt.mutant
        diff = decode(repo.patch(attempt.parent.tree, mutant.tree)) if mutant else "None."
        outcome = describe_attempt(attempt, self._labels, most_tasks=None)
        return f"{outcome}\n\n## Diagnosis\n{attempt.diagnosis}\n\n## Diff\n{diff}"
