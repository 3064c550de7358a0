"""A Python callable as the editor."""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from metaopt.callables import call_user
from metaopt.editing.brief import Brief, Cause, NoEdit, Proposal
from metaopt.editing.failures import FailureCount
from metaopt.git.files import files_of
from metaopt.records import Commit, ReasonCode
from metaopt.text import clip

FileTexts = Mapping[str, str]
Edited = FileTexts | Commit | Iterable[FileTexts | Commit]
EditFunction = Callable[[FileTexts, Brief], Edited]


@dataclass
class FunctionEditor:
    function: EditFunction
    threaded: bool
    _failures: FailureCount = field(default_factory=FailureCount)

    async def __call__(self, brief: Brief, causes: Sequence[Cause]) -> list[Proposal]:
        context = brief.context
        files = files_of(context.repo, brief.tree)
        if self.threaded:
            brief.history  # noqa: B018  (The store answers only to this thread.)
        try:
            async with asyncio.timeout(context.config.editor.timeout):
                edited = await call_user(self.function, dict(files), brief, threaded=self.threaded)
                commits = await call_user(_as_commits, edited, threaded=self.threaded)
            changes = [files.changes_to(commit.files) for commit in commits]
        except Exception:
            raise self._failures.error(clip(traceback.format_exc(), 1500)) from None
        self._failures.in_a_row = 0
        context.store.charge_edit(str(brief.attempt.id), sum(commit.cost for commit in commits))
        if not commits:
            raise NoEdit("The editor declined.", ReasonCode.DECLINED)
        for path in {path for changed in changes for path in changed}:
            context.rules.check_path(path)
        return [
            Proposal(context.repo.tree(changed, brief.tree), c.summary, c.reason, c.tasks)
            for c, changed in zip(commits, changes, strict=True)
        ]


def _as_commits(edited: Edited) -> list[Commit]:
    """Each step's files are copied as they come, since a generator may go on changing them."""
    steps = [edited] if isinstance(edited, Mapping | Commit) else edited
    commits = (step if isinstance(step, Commit) else Commit(step) for step in steps)
    return [commit._replace(files=dict(commit.files)) for commit in commits]
