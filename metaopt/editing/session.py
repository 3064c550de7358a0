"""One round's working state: the files under edit, the evidence, and the commits so far."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatch

from metaopt.editing.abilities import Abilities
from metaopt.editing.brief import Brief, Cause, Proposal
from metaopt.editing.conversation import Conversation
from metaopt.editing.evidence import FOLDER, Evidence
from metaopt.editing.experiments import Experiments
from metaopt.editing.history import describe_attempt
from metaopt.editing.rules import Refused
from metaopt.editing.workspace import Workspace
from metaopt.text import passages

MOST_LISTED = 300  # files
PAGE_CHARS = 20_000  # that one tool call may return
UNNAMED = "The editor did not say which of its round's causes this is for. They were:"


class EditSession:
    def __init__(self, brief: Brief, causes: Sequence[Cause] = ()) -> None:
        self.brief = brief
        self.causes = list(causes)
        self.evidence = Evidence(brief)
        self.faults: list[str] = []  # of the calls in the model's latest reply
        self.experiments = Experiments(brief, self.evidence, self.faults.append)
        self.workspace = Workspace(brief.context.repo, brief.context.rules, brief.tree)
        self.commits: list[Proposal] = []
        self.page = PAGE_CHARS
        self.is_over = False

    @property
    def head(self) -> str:
        """The tree of the last commit."""
        return self.commits[-1].tree if self.commits else self.brief.tree

    def converse(
        self, purpose: str, model: Abilities, opening: Callable[[int], tuple[str, str]]
    ) -> Conversation:
        """Its calls are booked to this round and purpose, and replayed after a restart."""
        context, scope = self.brief.context, f"{purpose}:{self.brief.attempt.id}"
        recorded = context.store.calls.trace(scope)
        return Conversation(context.evaluator.gateway, scope, model, opening, recorded)

    def commit(self, summary: str, numbers: Sequence[int] = ()) -> None:
        """Commit the workspace, as the fix for the causes with these numbers."""
        context, tree = self.brief.context, self.workspace.tree
        context.rules.check(self.head, tree)
        if earlier := self.brief.earlier_attempt(tree):
            outcome = describe_attempt(earlier, context.labels)
            raise Refused(f"This exact change was made before. {outcome} Try another.")
        causes = [cause for n, cause in enumerate(self.causes, start=1) if n in numbers]
        causes = causes or (self.causes if len(self.causes) == 1 else [])
        tasks = list(dict.fromkeys(task for cause in causes for task in cause.tasks))
        why = diagnosis_of(causes)
        if self.causes and not causes:
            why = f"{UNNAMED}\n\n{diagnosis_of(self.causes)}"
        self.commits.append(Proposal(tree, summary, why, tasks))

    def finish(self, summary: str) -> None:
        if self.workspace.tree != self.head or not self.commits:
            self.commit(summary)
        self.is_over = True

    def undo(self) -> str:
        if self.workspace.tree != self.head:
            undone = "Discarded the changes since the last commit."
        elif self.commits:
            undone = f"Took back the commit {self.commits.pop().summary!r}."
        else:
            raise Refused("There is nothing to undo.")
        self.workspace.tree = self.head
        return undone

    def paths(self, pattern: str) -> list[str]:
        paths = [*self.workspace.paths(), *(FOLDER + name for name in self.evidence.files)]
        pattern = "" if pattern in (".", "/") else pattern
        return [path for path in paths if path.startswith(pattern) or fnmatch(path, pattern)]

    def read(self, path: str) -> str:
        if not path.startswith(FOLDER):
            return self.workspace.read(path).replace("\r\n", "\n")
        if (name := path.removeprefix(FOLDER)) in self.evidence.files:
            return self.evidence.read(name)
        raise Refused(f"There is no {path}. List {FOLDER} to see what there is.")

    def listing(self, paths: list[str]) -> str:
        repo, rules = self.workspace.repo, self.workspace.rules

        def label(path: str) -> str:
            if not (entry := repo.entry(self.workspace.tree, path)):
                return path
            protected = ", protected" if rules.why_not(path) else ""
            return f"{path} ({repo.size(entry):,} bytes{protected})"

        lines = list(map(label, paths[:MOST_LISTED]))
        if len(paths) > MOST_LISTED:
            lines.append(f"... and {len(paths) - MOST_LISTED} more")
        return "\n".join(lines) or "Nothing matches."

    def repo_view(self, chars: int) -> str:
        """The file list, and the editable files that fit, the likeliest to matter first."""
        texts = {}
        for path in self.workspace.editable(MOST_LISTED):
            with suppress(Refused):
                texts[path] = self.read(path)
        listing, *cut = passages(self.listing(self.workspace.paths()), chars // 4)
        parts = [listing + ("[The list is cut here.]" if cut else "")]
        for path in self._by_relevance(texts):
            if sum(map(len, parts)) + len(texts[path]) <= chars:
                parts.append(f'<file path="{path}">\n{texts[path]}\n</file>')
        return "\n\n".join(parts)

    def _by_relevance(self, texts: dict[str, str]) -> list[str]:
        """Files that the causes or the start command name, that edits change, or that are small."""
        context = self.brief.context
        agent = context.config.agent
        named = f"{agent.command} {(agent.entry or '').partition(':')[0]}.py"
        words = set(re.findall(r"[\w./-]*\w", f"{named} {diagnosis_of(self.causes)}"))
        edited = {
            path
            for attempt in self.brief.history
            if attempt.mutant
            for path in context.repo.changes(attempt.parent.tree, attempt.mutant.tree)
        }
        return sorted(texts, key=lambda p: (p not in words, p not in edited, len(texts[p])))


def diagnosis_of(causes: Sequence[Cause]) -> str:
    return "\n\n".join(". ".join(filter(None, (c.title, c.explanation))) for c in causes)
