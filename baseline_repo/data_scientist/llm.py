"""Model calls and prompt files."""

import json
import re
from functools import cache
from pathlib import Path
from string import Template

from openai import OpenAI

PROMPTS = Path(__file__).parent / "prompts"
# A block of reasoning, closed or not, or one that the model's chat template opened.
REASONING = re.compile(
    r"\A\s*<(think|thinking|thought|reasoning)>.*?(</\1>|\Z)|\A(?!\s*[{`]).*?</think>", re.DOTALL
)


def prompt(name: str, **values: str) -> str:
    text = (PROMPTS / f"{name}.md").read_text(encoding="utf-8")
    return Template(text).safe_substitute(values).strip()


def ask(system: str, user: str, **fields) -> str:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    return REASONING.sub("", chat("default", messages, **fields)).strip()


def ask_json(system: str, user: str, texts: tuple[str, ...] = ()) -> dict:
    """Empty when the reply holds no JSON object. `texts` fixes its keys, if all hold text."""
    form = {"type": "json_object"}
    if texts:
        keys = {"properties": {name: {"type": "string"} for name in texts}, "required": texts}
        schema = {"type": "object", **keys, "additionalProperties": False}
        form = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return last_object(ask(system, user, response_format=form))


def last_object(reply: str) -> dict:
    """Prose around it may hold other braces, and earlier drafts."""
    found, start = {}, reply.find("{")
    while start >= 0:
        try:
            given, end = json.JSONDecoder(strict=False).raw_decode(reply, start)
        except ValueError:
            given, end = {}, start + 1
        found, start = given or found, reply.find("{", end)
    return found


def trial(example: dict) -> dict:
    """Has the solvers try an example. Gives `accepted`, `reason`, `detail`, `weak` and `strong`."""
    return json.loads(chat("trial", [{"role": "user", "content": json.dumps(example)}]))


def chat(model: str, messages: list[dict], **fields) -> str:
    reply = client().chat.completions.create(model=model, messages=messages, **fields)
    return reply.choices[0].message.content or ""


@cache
def client() -> OpenAI:
    # A trial waits for several solvers and judges, and the gateway does the retrying.
    return OpenAI(timeout=None, max_retries=0)
