"""Taking a model's inline reasoning off its reply."""

from __future__ import annotations

import re
from typing import NamedTuple

# What opens a block of reasoning, and what closes it.
TAGS = {
    "<think>": "</think>",  # DeepSeek, Qwen, GLM, MiniMax and others
    "<thinking>": "</thinking>",  # Claude and Nova
    "<thought>": "</thought>",  # Gemini's compatible endpoint and EXAONE
    "<reasoning>": "</reasoning>",  # gpt-oss on Bedrock
    "<seed:think>": "</seed:think>",
    "[think]": "[/think]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",  # Command
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
}
_CLOSERS = {opener: re.compile(re.escape(end), re.I | re.A) for opener, end in TAGS.items()}
_TAG = re.compile("|".join(map(re.escape, (*TAGS, *TAGS.values()))), re.I | re.A)
# A tag in code or in quotes is spoken of, and not used.
_TAG_OR_MENTION = re.compile(
    rf"```.*?```|`[^`\n]+`|[\"'](?:{_TAG.pattern})[\"']|(?P<tag>{_TAG.pattern})", re.I | re.A | re.S
)
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"|\s*\[\s*"')


class Answer(NamedTuple):
    text: str
    is_unfinished: bool = False  # The reply ends inside its reasoning, so it holds no answer.


def answer_in(reply: str) -> Answer:
    """The reply without its blocks of reasoning. One that has none comes back unchanged."""
    if not has_reasoning_tag(reply) or _JSON.match(reply):
        return Answer(reply)
    kept, start, at, is_first = "", 0, 0, True
    unclosed: set[str] = set()
    while found := _TAG_OR_MENTION.search(reply, at):
        at = found.end()
        if not found["tag"]:
            continue
        tag = found["tag"].lower()
        if tag not in TAGS:
            # Many chat templates write the opening tag into the prompt, and not the reply.
            is_in_prose = reply[found.start() - 1 : found.start()] == reply[at : at + 1] == " "
            if is_first and not is_in_prose:
                start = at
        elif tag not in unclosed and (end := _CLOSERS[tag].search(reply, at)):
            kept += reply[start : found.start()]
            start = at = end.end()
        elif found.start() == start or _opens_a_line(reply, start, found.start()):
            return Answer("", is_unfinished=True)
        else:
            unclosed.add(tag)
        is_first = False
    return Answer((kept + reply[start:]).strip() if start else reply)


def without_reasoning(reply: str) -> str:
    """The answer in a reply, which is empty if its reasoning never ends."""
    return answer_in(reply).text


def without_leading_reasoning(reply: str) -> str:
    """The same for a reply that may go on to quote other replies, as an editor's does."""
    if not (found := _TAG.match(text := reply.lstrip())) or found[0].lower() not in TAGS:
        return reply
    end = _CLOSERS[found[0].lower()].search(text)
    return text[end.end() :] if end else ""


def has_reasoning_tag(text: str) -> bool:
    return bool(_TAG.search(text))


def _opens_a_line(text: str, start: int, at: int) -> bool:
    while at > start and text[at - 1] in " \t":
        at -= 1
    return at == start or text[at - 1] == "\n"
