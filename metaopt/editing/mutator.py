"""Chooses a kind of mutation for an attempt, and holds its result to the rules."""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import dataclass

from metaopt.editing.analyzer import analyze
from metaopt.editing.brief import Brief, Mutation, NoEdit, Proposal
from metaopt.editing.conversation import Abilities
from metaopt.editing.desk import Desk
from metaopt.editing.editor import Editor
from metaopt.editing.outside import CommandEditor
from metaopt.editing.rules import Refused
from metaopt.git import Entry
from metaopt.records import Outcome
from metaopt.text import scrub

LONGEST_SUMMARY = 100


@dataclass
class CodeMutation:
    """The analyzer, then an editor. An outside editor can do without the analyzer."""

    analyzer: Abilities | None
    editor: Abilities | CommandEditor

    async def __call__(self, brief: Brief) -> Proposal:
        desk, diagnosis = Desk.of(brief), brief.diagnosis
        if self.analyzer and not diagnosis:
            diagnosis = await analyze(desk, self.analyzer)
        try:
            if isinstance(self.editor, CommandEditor):
                return await self.editor.edit(desk, diagnosis)
            summary = await Editor(desk, self.editor, diagnosis).edit()
        except (NoEdit, Refused) as failure:
            raise NoEdit(str(failure), diagnosis) from None
        return Proposal(desk.workspace.tree, summary, diagnosis)


@dataclass
class Mutator:
    mutations: Mapping[str, Mutation]

    def choose(self, brief: Brief) -> str:
        """Thompson sampling: kinds are tried as often as they are likely to be the best."""
        if len(self.mutations) == 1 or (brief.diagnosis and "code" in self.mutations):
            return next(iter(self.mutations))
        rng = random.Random(f"{brief.bench.config.search.seed} kind {brief.attempt.id}")

        def draw(kind: str) -> float:
            outcomes = [attempt.outcome for attempt in brief.history if attempt.kind == kind]
            wins = sum(outcome in (Outcome.ACCEPTED, Outcome.KEPT) for outcome in outcomes)
            return rng.betavariate(1 + wins, 1 + len(outcomes) - wins)

        return max(self.mutations, key=draw)

    async def mutate(self, brief: Brief) -> Proposal:
        """Raises NoEdit. Whatever comes back has passed the rules, whoever wrote it."""
        bench, diagnosis = brief.bench, ""
        try:
            tree, summary, diagnosis = await self.mutations[brief.attempt.kind](brief)
            bench.rules.check(brief.tree, tree)
            _refuse_secrets(brief, tree)
        except Refused as refusal:
            raise NoEdit(str(refusal), diagnosis) from None
        subject = scrub(summary, bench.store.secrets).strip().partition("\n")[0].rstrip(".")
        return Proposal(
            tree,
            subject[:LONGEST_SUMMARY] or "Edit the agent",
            scrub(diagnosis, bench.store.secrets),
        )


def _refuse_secrets(brief: Brief, tree: str) -> None:
    repo = brief.bench.repo

    def holds_a_key(entry: Entry | None) -> bool:
        text = repo.read(entry.sha).decode(errors="replace") if entry else ""
        return scrub(text, brief.bench.store.secrets) != text

    for path, entry in repo.changes(brief.tree, tree).items():
        if holds_a_key(entry) and not holds_a_key(repo.entry(brief.tree, path)):
            raise Refused(f"{path} would hold a key.")
