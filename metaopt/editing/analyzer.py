"""The analyzer: reads failing traces and the history, and names root causes."""

from __future__ import annotations

from contextlib import suppress

from metaopt.editing.brief import NoEdit, prompt
from metaopt.editing.conversation import Abilities, Conversation, NoTools
from metaopt.editing.desk import Desk
from metaopt.editing.tools import READING

LONGEST_INQUIRY = 12  # turns


async def analyze(desk: Desk, able: Abilities) -> str:
    def opening(room: int) -> tuple[str, str]:
        if able.cramped:
            return prompt("analyzer_short"), desk.evidence.digest(room)
        evidence, repo = desk.evidence.opening(room * 2 // 3), desk.repo_view(room // 3)
        return prompt("analyzer"), prompt("analyzer_request", repo=repo, evidence=evidence)

    talk = Conversation(desk, able, opening)
    cut_off = 0
    for turns_left in reversed(range(LONGEST_INQUIRY)):
        tools = () if able.tools is False or able.cramped else READING
        with suppress(NoTools):
            reply = await talk.ask(tools)
            if await talk.use_tools(tools):
                if turns_left <= 2:
                    talk.tell("Your time is up. Call no more tools, and write the diagnosis now.")
            elif reply.text:
                return reply.text
            elif (cut_off := cut_off + 1) < 2:
                talk.tell("Your reply held no text. Think less, and write the diagnosis.")
            else:
                break
    raise NoEdit("The analyzer wrote no diagnosis: its replies were empty, or cut off.")
