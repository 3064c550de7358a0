"""Applies a text-cleaning recipe to a document, and answers KEEP or DROP.

As a script: echo '{"request": "Remove links.", "text": "..."}' | python agent.py [MODE]
"""

import json
import sys
from pathlib import Path

from openai import OpenAI
from parsing import parse

HERE = Path(__file__).parent
MODES = ("direct", "few-shot", "plan-first", "state-aware")
MODE = "few-shot"
ANALYSIS_TOKENS = 1024
JSON_TOKENS = 1024
REASONING_TOKENS = 8192


def run(task_json: str, mode: str = MODE) -> str:
    task = json.loads(task_json)
    messages, limit = conversation(task, mode), token_limit(task, mode)
    content, cut_off = ask(messages, limit)
    # A token is at least a byte, so a shorter text means that reasoning used up the limit.
    if cut_off and len(content.encode()) < limit:
        content, _ = ask(messages, limit + REASONING_TOKENS)
    if not wants_tags(task):
        return content.strip()
    status, text = parse(content)
    return f"<status>{status}</status><clean_text>{text}</clean_text>"


def ask(messages: list[dict], limit: int) -> tuple[str, bool]:
    """The reply, and whether the limit ended it. Reasoning models refuse a temperature."""
    reply = OpenAI().chat.completions.create(
        model="default", messages=messages, max_completion_tokens=limit
    )
    choice = reply.choices[0]
    return choice.message.content or "", choice.finish_reason == "length"


def conversation(task: dict, mode: str) -> list[dict]:
    """The document comes last, so that a provider can cache everything before it."""
    rules = [prompt("system"), prompt(task.get("output_format", "tagged_text"))]
    if analyzes(task, mode):
        rules.append(prompt(mode))
    messages = [{"role": "system", "content": "\n".join(rules)}]
    standing_request = None
    for example in examples_for(task) if mode == "few-shot" else []:
        messages.append(question(example["input"], standing_request))
        messages.append({"role": "assistant", "content": ideal_reply(example)})
        standing_request = example["input"]["request"]
    return [*messages, question(task, standing_request)]


def question(task: dict, standing_request: str | None) -> dict:
    """A request holds until the next one, so a run of examples states it once."""
    document = prompt("document").format(text=task["text"])
    request = "" if task["request"] == standing_request else task["request"] + "\n"
    return {"role": "user", "content": request + document}


def examples_for(task: dict) -> list[dict]:
    """The examples of this very request if there are any, else all with its kind of answer."""
    with (HERE / "examples.jsonl").open(encoding="utf-8") as lines:
        examples = [json.loads(line) for line in lines if line.strip()]
    alike = [e for e in examples if wants_tags(e["input"]) == wants_tags(task)]
    return [e for e in alike if e["input"]["request"] == task["request"]] or alike


def ideal_reply(example: dict) -> str:
    answer = example["output"]
    if not isinstance(answer, str):
        return json.dumps(answer, ensure_ascii=False)
    if not wants_tags(example["input"]):
        return answer
    status, text = parse(answer)
    return f"{text}\n{status}"


def token_limit(task: dict, mode: str) -> int:
    """Room to repeat the document, so that a model that rambles is cut short."""
    limit = 16 + len(task["text"].encode())
    if not wants_tags(task):
        return limit + JSON_TOKENS
    return limit + ANALYSIS_TOKENS if analyzes(task, mode) else limit


def wants_tags(task: dict) -> bool:
    return task.get("output_format", "tagged_text") == "tagged_text"


def analyzes(task: dict, mode: str) -> bool:
    return wants_tags(task) and mode in ("plan-first", "state-aware")


def prompt(name: str) -> str:
    return (HERE / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip()


if __name__ == "__main__":
    mode = sys.argv[1] if len(sys.argv) > 1 else MODE
    if mode not in MODES:
        sys.exit(f"Unknown mode {mode!r}. The modes are: {', '.join(MODES)}.")
    print(run(sys.stdin.read(), mode))
