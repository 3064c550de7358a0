"""A Python callable as the editor."""

from __future__ import annotations

import asyncio
import logging
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from pydantic import BaseModel, Field, InstanceOf, ValidationError

from metaopt.callables import call_user
from metaopt.editing.brief import Brief, Cause, NoEdit, Proposal
from metaopt.editing.failures import FailureCount
from metaopt.editing.keys import refuse_new_keys
from metaopt.editing.rules import Refused
from metaopt.editing.tools import explain
from metaopt.editing.workspace import Workspace
from metaopt.git.files import files_of
from metaopt.records import Commit, ReasonCode
from metaopt.text import clip, scrub

log = logging.getLogger("metaopt")

Text = InstanceOf[str]  # Unlike a plain `str` field, it takes the bytes that `decode` escaped.
FileTexts = Mapping[str, str]
Edited = FileTexts | Commit | Iterable[FileTexts | Commit]
EditFunction = Callable[[FileTexts, Brief], Edited]


class CheckedCommit(BaseModel, defer_build=True):
    files: dict[Text, Text]
    summary: Text
    reason: Text
    tasks: list[Text]
    cost: float = Field(ge=0, allow_inf_nan=False)


@dataclass
class FunctionEditor:
    function: EditFunction
    threaded: bool
    _failures: FailureCount = field(default_factory=FailureCount)

    async def __call__(self, brief: Brief, causes: Sequence[Cause]) -> list[Proposal]:
        context, commits = brief.context, list[Commit]()
        files = dict(files_of(context.repo, brief.tree))
        if self.threaded:
            brief.history  # noqa: B018  (The store answers only to this thread.)
        try:
            async with asyncio.timeout(context.config.editor.timeout):
                edited = await call_user(self.function, files, brief, threaded=self.threaded)
                await call_user(commits.extend, _as_commits(edited), threaded=self.threaded)
        except Exception:
            error = self._failures.error(clip(traceback.format_exc(), 1500))
            if not commits:  # What a generator yielded before it failed is still worth screening.
                raise error from None
            log.warning("%s", scrub(str(error), context.store.secrets))
        finally:
            commits = list(commits)  # After a timeout, the thread may go on adding to it.
            context.store.charge_edit(str(brief.attempt.id), sum(c.cost for c in commits))
        self._failures.in_a_row = 0
        if not commits:
            raise NoEdit("The editor declined.", ReasonCode.DECLINED)
        return [_as_proposal(brief, commit) for commit in commits]


def _as_commits(edited: Edited) -> Iterator[Commit]:
    """Each step's files are copied as they come, since a generator may go on changing them."""
    is_series = isinstance(edited, Iterable) and not isinstance(edited, Mapping | Commit | str)
    for step in cast(Iterable[object], edited) if is_series else [edited]:
        if not isinstance(step, Mapping | Commit):
            raise TypeError(f"An edit is the files, a Commit or several of them, not {step!r:.80}.")
        commit = step if isinstance(step, Commit) else Commit(step)
        try:
            yield Commit(**dict(CheckedCommit.model_validate(commit._asdict())))
        except ValidationError as error:
            raise TypeError(f"The edit cannot be used. {explain(error)}") from None


def _as_proposal(brief: Brief, commit: Commit) -> Proposal:
    context, files = brief.context, files_of(brief.context.repo, brief.tree)
    changed = (text for path, text in commit.files.items() if files.get(path) != text)
    refuse_new_keys(brief, "\0".join(changed))
    workspace = Workspace(context.repo, context.rules, brief.tree)
    try:
        workspace.apply(files.changes_to(commit.files))
    except UnicodeError:
        raise Refused("A file holds characters that are not valid Unicode.") from None
    tasks = [task for task in commit.tasks if task in context.train]
    return Proposal(workspace.tree, commit.summary, commit.reason, tasks)
