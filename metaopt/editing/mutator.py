"""Runs the analyzer and an editor for a round, and holds every commit to the rules."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from metaopt.editing.abilities import Abilities
from metaopt.editing.analyzer import MOST_CAUSES, analyze
from metaopt.editing.brief import Brief, Cause, Editor, NoEdit, Proposal
from metaopt.editing.rules import Refused
from metaopt.git import Entry
from metaopt.records import Outcome
from metaopt.text import scrub

LONGEST_SUMMARY = 100


@dataclass
class Mutator:
    editors: Mapping[str, Editor]  # by kind of mutation
    analyzer: Abilities | None  # An outside editor can do without one.
    found_all_causes: bool = False  # in the last analysis, so a second round would find none
    _analyzing: asyncio.Lock = field(default_factory=asyncio.Lock)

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
        async with self._analyzing:
            claimed = {task for cause in brief.others for task in cause.tasks}
            if brief.failures and all(trace.task.id in claimed for trace in brief.failures):
                raise NoEdit("Other rounds were working on every failure.")
            causes = await analyze(brief, self.analyzer)
            self.found_all_causes = len(causes) < MOST_CAUSES and any(c.tasks for c in causes)
            causes = causes[:1] if brief.one_commit else causes
            brief.causes.extend(causes)
            for other in brief.context.in_flight.values():
                other.others.extend(causes if other is not brief else ())
        return causes

    async def edit(self, brief: Brief, causes: Sequence[Cause]) -> list[Proposal]:
        """At least one commit, each within the rules, whoever wrote it. Raises NoEdit."""
        try:
            proposals = await self.editors[brief.attempt.kind](brief, causes)
            return _within_rules(brief, _squashed(proposals) if brief.one_commit else proposals)
        except Refused as refusal:
            raise NoEdit(str(refusal)) from None


def _within_rules(brief: Brief, proposals: Sequence[Proposal]) -> list[Proposal]:
    """A commit that breaks a rule is joined to the next, which may repair it."""
    secrets, refusal = brief.context.store.secrets, Refused("No file was changed.")
    allowed: list[Proposal] = []
    for proposal in proposals:
        before = allowed[-1].tree if allowed else brief.tree
        try:
            brief.context.rules.check(before, proposal.tree)
            _refuse_secrets(brief, before, proposal.tree)
        except Refused as fault:
            refusal = fault
            continue
        subject = scrub(proposal.summary, secrets).strip().partition("\n")[0].rstrip(".")
        paths = list(brief.context.repo.changes(before, proposal.tree))
        summary = subject[:LONGEST_SUMMARY] or f"Edit {', '.join(paths[:3])}"
        diagnosis = scrub(proposal.diagnosis, secrets)
        allowed.append(proposal._replace(summary=summary, diagnosis=diagnosis))
    if not allowed:
        raise refusal
    return allowed


def _squashed(proposals: Sequence[Proposal]) -> list[Proposal]:
    return [proposals[0]._replace(tree=proposals[-1].tree)] if proposals else []


def _refuse_secrets(brief: Brief, before: str, after: str) -> None:
    repo = brief.context.repo

    def holds_a_key(entry: Entry | None) -> bool:
        text = repo.read(entry.sha).decode(errors="replace") if entry else ""
        return scrub(text, brief.context.store.secrets) != text

    for path, entry in repo.changes(before, after).items():
        if holds_a_key(entry) and not holds_a_key(repo.entry(before, path)):
            raise Refused(f"{path} would hold a key.")
