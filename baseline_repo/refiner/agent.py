"""Applies a text-cleaning recipe to a document, and answers KEEP or DROP.

As a script: echo '{"request": "Remove links.", "text": "..."}' | python agent.py [MODE]
"""

import json
import sys
from pathlib import Path

from openai import OpenAI
from parsing import tagged_answer

HERE = Path(__file__).parent
MODES = ("direct", "few-shot", "plan-first", "state-aware")
MODE = "few-shot"
ANALYSIS_TOKENS = 1024
JSON_TOKENS = 1024


def run(task_json: str, mode: str = MODE) -> str:
    task = json.loads(task_json)
    reply = OpenAI().chat.completions.create(
        model="default",
        messages=conversation(task, mode),
        temperature=0,
        max_completion_tokens=token_limit(task, mode),
    )
    text = reply.choices[0].message.content or ""
    return tagged_answer(text) if wants_tags(task) else text.strip()


def conversation(task: dict, mode: str) -> list[dict]:
    """What all tasks share comes first, where a provider can cache it."""
    rules = [prompt("system"), prompt(task.get("output_format", "tagged_text"))]
    if analyzes(task, mode):
        rules.append(prompt(mode))
    messages = [{"role": "system", "content": "\n".join(rules)}]
    if mode == "few-shot":
        for example in examples():
            if wants_tags(example["input"]) == wants_tags(task):
                answer = example["output"]
                content = answer if isinstance(answer, str) else json.dumps(answer)
                messages += [question(example["input"]), {"role": "assistant", "content": content}]
    return [*messages, question(task)]


def question(task: dict) -> dict:
    return {"role": "user", "content": prompt("task").format_map(task)}


def token_limit(task: dict, mode: str) -> int:
    """Room to repeat the document, so that a model that rambles is cut short."""
    limit = 48 + len(task["text"].encode())
    if not wants_tags(task):
        return limit + JSON_TOKENS
    return limit + ANALYSIS_TOKENS if analyzes(task, mode) else limit


def wants_tags(task: dict) -> bool:
    return task.get("output_format", "tagged_text") == "tagged_text"


def analyzes(task: dict, mode: str) -> bool:
    return wants_tags(task) and mode in ("plan-first", "state-aware")


def prompt(name: str) -> str:
    return (HERE / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip()


def examples() -> list[dict]:
    with (HERE / "examples.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


if __name__ == "__main__":
    mode = sys.argv[1] if len(sys.argv) > 1 else MODE
    if mode not in MODES:
        sys.exit(f"Unknown mode {mode!r}. The modes are: {', '.join(MODES)}.")
    print(run(sys.stdin.read(), mode))
