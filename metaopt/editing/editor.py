"""The editor: turns a diagnosis into one edit, with tools or, failing that, through a schema."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from metaopt.editing.brief import NoEdit, prompt
from metaopt.editing.conversation import Abilities, Conversation, NoTools, explain
from metaopt.editing.desk import Desk
from metaopt.editing.rules import Refused
from metaopt.editing.tools import EDITING, RepoPath
from metaopt.editing.workspace import Workspace
from metaopt.text import clip, json_object_in

REPAIRS = 2
CUT_OFF = "Your reply was cut off by the token limit. Think less, and make a smaller change."


class Step(BaseModel, defer_build=True):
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


class Plan(BaseModel, defer_build=True):
    summary: str
    edits: list[Step]


@dataclass
class Editor:
    desk: Desk
    able: Abilities
    diagnosis: str

    async def edit(self) -> str:
        """Leaves the edit in the desk's workspace, and returns its summary."""
        if self.able.tools is not False and not self.able.cramped:
            with suppress(NoTools):
                return await self._with_tools()
        return await self._with_schema()

    async def _with_tools(self) -> str:
        desk, able = self.desk, self.able
        talk = Conversation(desk, able, lambda room: self._opening(room, "editor_tools"))
        stumbles, trouble = 0, "The editor ran out of turns."
        for turns_left in reversed(range(desk.brief.bench.config.editor.max_turns)):
            reply = await talk.ask(EDITING)
            if await talk.use_tools(EDITING):
                if turns_left == 2:
                    talk.tell("You have two turns left. Call `finish` now.")
            else:
                trouble = CUT_OFF if reply.cut_off else self._finish(reply.text)
                stumbles += 1
                talk.tell(f"{trouble} Edits are made by calling the tools.")
            if desk.summary is not None:
                return desk.summary
            if stumbles == 2 and able.tools is None and not reply.cut_off:
                raise NoTools  # some servers drop the tools without a word
            if stumbles > REPAIRS:
                break
        raise NoEdit(f"The editor finished no edit. It was last told: {trouble}")

    async def _with_schema(self) -> str:
        desk, workspace = self.desk, self.desk.workspace
        talk = Conversation(
            desk, self.able, lambda room: self._opening(room, "editor_schema"), "-schema"
        )
        shape = {"type": "json_schema", "json_schema": {"name": "edit", "schema": self._schema()}}
        replies: list[str] = []
        while len(replies) <= REPAIRS and len(set(replies)) == len(replies):
            workspace.tree = workspace.parent
            reply = await talk.ask(response_format=shape)
            replies.append(reply.text)
            try:
                if reply.cut_off:
                    raise Refused(CUT_OFF)
                plan = Plan.model_validate(json_object_in(reply.text))
                for step in plan.edits:
                    step.apply(workspace)
                desk.finish(plan.summary)
            except ValidationError as error:
                trouble = f"The reply is not the JSON object that was asked for ({explain(error)})."
            except Refused as refusal:
                trouble = str(refusal)
            else:
                self.able.tools = bool(self.able.tools)  # this way works; keep to it
                return plan.summary
            talk.tell(f"{clip(trouble, 1000)}\nNothing was changed. Send the whole edit again.")
        raise NoEdit(f"The editor finished no edit. It was last told: {trouble}")

    def _finish(self, text: str) -> str:
        """A closing remark after edits is taken for their summary. Returns what is wrong."""
        try:
            self.desk.finish(text)
        except Refused as refusal:
            return str(refusal)
        return ""

    def _opening(self, room: int, method: str) -> tuple[str, str]:
        desk, cramped = self.desk, self.able.cramped
        request = prompt(
            "editor_request",
            repo=desk.repo_view(room * 2 // 5),
            evidence=desk.evidence.digest(room // 3)
            if cramped
            else desk.evidence.opening(room // 3),
            diagnosis=clip(self.diagnosis, room // 4),
        )
        return f"{editor_principles(desk, cramped)}\n\n{prompt(method)}", request

    def _schema(self) -> dict[str, Any]:
        """A small model is held to one short change of a file that exists, or it makes none."""
        if not self.able.cramped:
            return Plan.model_json_schema()
        step = {
            "path": {"enum": self.desk.workspace.editable(50)},
            "action": {"enum": ["append", "replace"]},
            "old": {"type": "string", "maxLength": 200},
            "new": {"type": "string", "minLength": 1, "maxLength": 300},
        }
        edits = {"type": "array", "items": _record(step), "minItems": 1, "maxItems": 1}
        return _record({"edits": edits, "summary": {"type": "string", "maxLength": 80}})


def editor_principles(desk: Desk, short: bool = False) -> str:
    rules = desk.workspace.rules
    limits = {"editable": ", ".join(rules.patterns), "room": rules.room_to_grow(desk.brief.tree)}
    return prompt("editor_short" if short else "editor", **limits)


def _record(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}
