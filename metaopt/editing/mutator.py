"""Runs the analyzer and an editor for a round, and holds every commit to the rules."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from metaopt.editing.abilities import Abilities
from metaopt.editing.analyzer import MOST_CAUSES, analyze
from metaopt.editing.brief import Brief, Cause, Editor, NoEdit, Proposal
from metaopt.editing.editor import ModelEditor
from metaopt.editing.rules import Refused
from metaopt.records import Outcome
from metaopt.text import scrub

LONGEST_SUMMARY = 100


@dataclass
class Mutator:
    editors: Mapping[str, Editor]  # by kind of mutation
    analyzer: Abilities | None  # An outside editor can do without one.
    found_all_causes: bool = False  # in the last analysis, so a second round would find none
    _analysis: asyncio.Event | None = None  # the one in progress, which is set when it ends

    def choose(self, brief: Brief) -> str:
        """The kind of mutation, by Thompson sampling on how often each was kept."""
        if len(self.editors) == 1:
            return next(iter(self.editors))
        rng = random.Random(f"{brief.context.config.search.seed} kind {brief.attempt.id}")

        def draw(kind: str) -> float:
            outcomes = [attempt.outcome for attempt in brief.history if attempt.kind == kind]
            wins = sum(outcome in (Outcome.ACCEPTED, Outcome.KEPT) for outcome in outcomes)
            return rng.betavariate(1 + wins, 1 + len(outcomes) - wins)

        return max(self.editors, key=draw)

    async def analyze(self, brief: Brief) -> list[Cause]:
        """The causes that this round takes on. Rounds take turns, so none repeats another's."""
        if not self.analyzer or brief.attempt.kind != "code":
            return []
        await self.wait_for_the_analyzer()
        analysis = self._analysis = asyncio.Event()
        try:
            causes = await self._find_causes(brief, self.analyzer)
            self.found_all_causes = len(causes) < MOST_CAUSES and any(c.tasks for c in causes)
            causes = causes[:1] if brief.one_commit else causes
            brief.causes.extend(causes)
            for other in brief.context.in_flight.values():
                other.others.extend(causes if other is not brief else ())
        finally:
            self._analysis = None
            analysis.set()
        return causes

    async def _find_causes(self, brief: Brief, analyzer: Abilities) -> list[Cause]:
        editor = self.editors["code"]
        if not (isinstance(editor, ModelEditor) and editor.can_follow(analyzer, brief)):
            return (await analyze(brief, analyzer)).causes
        editor.analyses[brief.attempt.id] = found = await analyze(brief, analyzer, is_shared=True)
        return found.causes

    async def wait_for_the_analyzer(self) -> None:
        """It is then free until the caller next waits for something."""
        while self._analysis:
            await self._analysis.wait()

    async def edit(self, brief: Brief, causes: Sequence[Cause]) -> list[Proposal]:
        """At least one commit, each within the rules, whoever wrote it. Raises NoEdit."""
        try:
            proposals = await self.editors[brief.attempt.kind](brief, causes)
            proposals = _within_rules(brief, proposals)
        except Refused as refusal:
            raise NoEdit(str(refusal)) from None
        if not brief.one_commit:
            return proposals
        whole = _squashed([proposal for proposal in proposals if not proposal.refusal])
        if whole.tree == brief.tree:
            raise NoEdit("No file was changed.")
        return [_described(brief, brief.tree, whole)]


def _within_rules(brief: Brief, proposals: Sequence[Proposal]) -> list[Proposal]:
    """A commit that breaks a rule is joined to the next, which may repair it."""
    allowed: list[Proposal] = []
    held: list[Proposal] = []
    refusal = Refused("No file was changed.")
    for proposal in proposals:
        before = allowed[-1].tree if allowed else brief.tree
        if proposal.tree == before:
            held = []
        elif not held or proposal.tree != held[-1].tree:
            held.append(proposal)
            try:
                brief.context.rules.check(before, proposal.tree)
            except Refused as fault:
                refusal = fault
            else:
                allowed.append(_described(brief, before, _squashed(held)))
                held = []
    if not allowed:
        raise refusal
    refused = [_described(brief, allowed[-1].tree, _squashed(held))] if held else []
    return allowed + [proposal._replace(refusal=str(refusal)) for proposal in refused]


def _squashed(proposals: Sequence[Proposal]) -> Proposal:
    """One commit that says all that these say."""
    summaries = dict.fromkeys(filter(None, (_subject(p.summary) for p in proposals)))
    diagnoses = dict.fromkeys(filter(None, (p.diagnosis for p in proposals)))
    tasks = dict.fromkeys(task for proposal in proposals for task in proposal.tasks)
    return Proposal(proposals[-1].tree, "; ".join(summaries), "\n\n".join(diagnoses), list(tasks))


def _subject(message: str) -> str:
    return message.strip().partition("\n")[0].rstrip(".")


def _described(brief: Brief, before: str, proposal: Proposal) -> Proposal:
    """With a message that is fit for a commit."""
    secrets = brief.context.store.secrets
    paths = list(brief.context.repo.changes(before, proposal.tree))
    summary = scrub(proposal.summary, secrets)[:LONGEST_SUMMARY] or f"Edit {', '.join(paths[:3])}"
    return proposal._replace(summary=summary, diagnosis=scrub(proposal.diagnosis, secrets))
