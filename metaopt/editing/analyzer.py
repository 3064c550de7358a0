"""The analyzer: reads all of a parent's known results, and ranks the causes of its failures."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from pydantic import BaseModel, Field

from metaopt.editing.abilities import Abilities
from metaopt.editing.brief import Brief, Cause, NoEdit, prompt
from metaopt.editing.conversation import Conversation, NoTools
from metaopt.editing.goals import instructions
from metaopt.editing.session import PAGE_CHARS, EditSession
from metaopt.editing.tools import EDITING, READING, Tool, use_tool
from metaopt.records import ReasonCode

MOST_CAUSES = 8  # as its prompt says
MOST_TURNS = 12
LAST_TURNS = 2  # in which the model is told to conclude
EARLY_EDITS = 2  # replies that call the editor's tools too soon, before those are taken away


class NamedCause(BaseModel, defer_build=True):
    title: str
    explanation: str = Field(description="The mechanism, and the general fix that you would try")
    tasks: list[str] = Field([], description="Failing tasks that it explains; ten are plenty")


class Mislabelled(BaseModel, defer_build=True):
    task: str
    reason: str


class ReportCauses(Tool):
    """Submit the diagnosis. With no causes, it says that nothing fixable is left."""

    causes: list[NamedCause] = Field(description="The most costly first")
    mislabelled: list[Mislabelled] = Field([], description="Tasks whose expected answer is wrong")

    async def use(self, session: EditSession) -> str:
        brief, context = session.brief, session.brief.context
        failing = {trace.task.id for trace in brief.failures}
        open_ = {r.task for r in brief.rollouts if r.graded and brief.objective.can_improve(r)}

        def among(tasks: set[str], names: list[str]) -> list[str]:
            ids = (context.ids.get(name.rstrip("*"), "") for name in names)
            return [task for task in ids if task in tasks]

        session.causes = [
            Cause(c.title.rstrip("."), c.explanation, among(open_, c.tasks)) for c in self.causes
        ]
        doubts = {task: m.reason for m in self.mislabelled for task in among(failing, [m.task])}
        context.store.state.mislabelled = {**context.store.state.mislabelled, **doubts}
        session.is_over = True
        return "Submitted."


ANALYZING: list[type[Tool]] = [*READING, ReportCauses]
# A cached prompt starts with the tools, so a conversation that both roles share declares them all.
BOTH_ROLES = list(dict.fromkeys([*ANALYZING, *EDITING]))


class Analysis(NamedTuple):
    causes: list[Cause]
    conversation: Conversation | None = None  # if the editor can go on with it
    page: int = PAGE_CHARS


async def analyze(brief: Brief, model: Abilities, is_shared: bool = False) -> Analysis:
    """Raises NoEdit when there is no cause to work on.

    A conversation that `is_shared` has the editor's instructions and tools from its start.
    """
    session = EditSession(brief)

    def opening(chars: int) -> tuple[str, str]:
        session.page = min(chars // 4, PAGE_CHARS)
        if model.has_small_context:
            return prompt("analyzer_short"), session.evidence.digest(chars)
        repo = session.repo_view(chars // 3)
        evidence = session.evidence.summary(chars - len(repo))
        request = prompt("analyzer_request", repo=repo, evidence=evidence)
        editing = ("both_roles", "editor", "editor_tools") if is_shared else ()
        return instructions("analyzer", brief, *editing), request

    conversation = session.converse("analyzer", model, opening)
    tools, early_edits, was_empty = ANALYZING, 0, False
    for turns_left in reversed(range(MOST_TURNS)):
        tools = tools if model.may_use_tools else []
        if is_shared and (not tools or early_edits == EARLY_EDITS):
            is_shared = False
            conversation.forget()
        try:
            declared = BOTH_ROLES if is_shared else tools
            reply = await conversation.ask([tool.declaration() for tool in declared])
        except NoTools:
            tools = []
        else:
            if calls := await conversation.use_tools(partial(use_tool, session, tools)):
                if session.is_over:
                    is_shared = is_shared and model.may_use_tools
                    causes = _require_some(session)
                    return Analysis(causes, conversation if is_shared else None, session.page)
                early_edits += not {call.name for call in calls} <= {t.name() for t in tools}
                if turns_left <= LAST_TURNS:
                    conversation.tell("Your time is up. Report the causes now.")
            elif reply.text:  # A model without tools can only write its diagnosis out.
                if tools:
                    model.called_no_tool()
                return Analysis([Cause("", reply.text)])
            elif was_empty:
                break
            else:
                was_empty = True
                conversation.tell("Your reply held no text. Think less, and give the diagnosis.")
    raise NoEdit("The analyzer wrote no diagnosis: its replies were empty, or cut off.")


def _require_some(session: EditSession) -> list[Cause]:
    if session.causes:
        return session.causes
    if session.brief.others:
        raise NoEdit("The analyzer found no cause beyond those of other rounds.")
    raise NoEdit("The analyzer found nothing that a general change could fix.", ReasonCode.DECLINED)
