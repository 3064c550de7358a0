"""The built-in editor: works through the causes with tools or, failing that, through a schema."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from metaopt.chat import ToolCall
from metaopt.editing.abilities import Abilities
from metaopt.editing.analyzer import BOTH_ROLES, Analysis, ReportCauses
from metaopt.editing.brief import Brief, Cause, NoEdit, Proposal, prompt
from metaopt.editing.conversation import Conversation, NoTools
from metaopt.editing.goals import instructions
from metaopt.editing.rules import Refused
from metaopt.editing.session import PAGE_CHARS, EditSession
from metaopt.editing.tools import EDITING, RepoPath, explain, use_tool
from metaopt.editing.workspace import Workspace
from metaopt.errors import BudgetExhausted
from metaopt.text import clip, json_object_in

REPAIRS = 2
CUT_OFF = "Your reply was cut off by the token limit. Think less, and make a smaller change."


class FileChange(BaseModel, defer_build=True):
    action: Literal["append", "replace", "rewrite", "create", "move", "delete"]
    path: RepoPath
    old: str = ""
    new: str = ""

    def apply(self, workspace: Workspace) -> str:
        match self.action:
            case "append":
                return workspace.append(self.path, self.new)
            case "replace":
                return workspace.replace(self.path, self.old, self.new)
            case "rewrite" | "create":
                return workspace.write(self.path, self.new, create=self.action == "create")
            case "move":
                return workspace.move(self.path, self.new)
            case "delete":
                return workspace.delete(self.path)


class SchemaEdit(BaseModel, defer_build=True):
    summary: str
    edits: list[FileChange]


@dataclass
class ModelEditor:
    model: Abilities
    analyses: dict[int, Analysis] = field(default_factory=dict)  # awaiting their edits, by attempt

    def can_follow(self, analyzer: Abilities, brief: Brief) -> bool:
        """Whether it can go on with the analyzer's conversation, and so read that from a cache."""
        gateway = brief.context.evaluator.gateway
        ours, theirs = (gateway.provider(each.role).model for each in (self.model, analyzer))
        return ours == theirs and self.model.may_use_tools

    async def __call__(self, brief: Brief, causes: Sequence[Cause]) -> list[Proposal]:
        session, analysis = EditSession(brief, causes), self.analyses.pop(brief.attempt.id, None)
        try:
            if self.model.may_use_tools:
                with suppress(NoTools):
                    await self._with_tools(session, analysis)
            if not session.commits:
                await self._with_schema(session)
        except (NoEdit, BudgetExhausted):
            if not session.commits:  # What was paid for and committed is still worth screening.
                raise
        return session.commits

    async def _with_tools(self, session: EditSession, analysis: Analysis | None) -> None:
        conversation, declared = self._converse(session, "editor", "editor_tools"), list(EDITING)
        if analysis and analysis.conversation:
            declared, session.page = BOTH_ROLES, analysis.page
            titles = session.evidence.describe_causes([Cause(c.title) for c in session.causes])
            runs = session.experiments.describe()
            conversation.take_over(analysis.conversation)
            conversation.tell(prompt("editor_follows", causes=titles, runs=runs))
        stumbles, trouble = 0, "The editor ran out of turns."
        for turns_left in reversed(range(session.brief.context.config.editor.max_turns)):
            reply = await conversation.ask([tool.declaration() for tool in declared])
            session.faults.clear()
            if calls := await conversation.use_tools(partial(use_tool, session, EDITING)):
                if ReportCauses in declared and _is_still_analyzing(session, calls):
                    declared = list(EDITING)
                    conversation.forget()
                elif turns_left == 2:
                    conversation.tell("You have two turns left. Call `finish` now.")
            else:
                trouble = CUT_OFF if reply.cut_off else _try_to_finish(session, reply.text)
                stumbles += 1
                conversation.tell(f"{trouble} Edits are made by calling the tools.")
            if session.is_over:
                return
            if stumbles == 2 and self.model.tools is None and not reply.cut_off:
                if self.model.called_no_tool():
                    self.model.lose_tools("it never calls one")
                raise NoTools
            if stumbles > REPAIRS:
                break
        raise NoEdit(f"The editor finished no edit. It was last told: {trouble}")

    async def _with_schema(self, session: EditSession) -> None:
        conversation = self._converse(session, "editor-schema", "editor_schema")
        schema = self._schema(session.workspace)
        shape = {"type": "json_schema", "json_schema": {"name": "edit", "schema": schema}}
        replies: list[str] = []
        while len(replies) <= REPAIRS and len(set(replies)) == len(replies):
            session.workspace.tree = session.head
            reply = await conversation.ask(response_format=shape)
            replies.append(reply.text)
            try:
                if reply.cut_off:
                    raise Refused(CUT_OFF)
                edit = SchemaEdit.model_validate(json_object_in(reply.text))
                for change in edit.edits:
                    change.apply(session.workspace)
                session.finish(edit.summary)
            except ValidationError as error:
                trouble = f"The reply is not the JSON object that was asked for ({explain(error)})."
            except Refused as refusal:
                trouble = str(refusal)
            else:
                return
            conversation.tell(
                f"{clip(trouble, 1000)}\nNothing was changed. Send the whole edit again."
            )
        raise NoEdit(f"The editor finished no edit. It was last told: {trouble}")

    def _converse(self, session: EditSession, purpose: str, method: str) -> Conversation:
        def opening(chars: int) -> tuple[str, str]:
            evidence, is_small = session.evidence, self.model.has_small_context
            session.page = min(chars // 4, PAGE_CHARS)
            repo = session.repo_view(chars // 3)
            diagnosis = clip(evidence.describe_causes(session.causes), chars // 5)
            left = chars - len(repo) - len(diagnosis)
            request = prompt(
                "editor_request",
                repo=repo,
                evidence=evidence.digest(chars // 3) if is_small else evidence.summary(left),
                diagnosis=diagnosis,
                runs=session.experiments.describe() if method == "editor_tools" else "",
            )
            system = prompt("editor_short") if is_small else instructions("editor", brief)
            return f"{system}\n\n{prompt(method)}", request

        brief = session.brief
        return session.converse(purpose, self.model, opening)

    def _schema(self, workspace: Workspace) -> dict[str, Any]:
        """A small model is held to one short change of a file that exists, or it makes none."""
        if not self.model.has_small_context:
            return SchemaEdit.model_json_schema()
        change = {
            "path": {"enum": workspace.editable(50)},
            "action": {"enum": ["append", "replace"]},
            "old": {"type": "string", "maxLength": 200},
            "new": {"type": "string", "minLength": 1, "maxLength": 300},
        }
        edits = {"type": "array", "items": _object(change), "minItems": 1, "maxItems": 1}
        return _object({"edits": edits, "summary": {"type": "string", "maxLength": 80}})


def _is_still_analyzing(session: EditSession, calls: Sequence[ToolCall]) -> bool:
    """Such an editor does better in a conversation of its own."""
    return session.workspace.tree == session.brief.tree and calls[0].name == ReportCauses.name()


def _try_to_finish(session: EditSession, text: str) -> str:
    """Take a closing remark for the summary of the last changes, and return what is wrong."""
    try:
        session.finish(text)
    except Refused as refusal:
        return str(refusal)
    return ""


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}
