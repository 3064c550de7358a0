"""Answers a request with one model call.

As a script: echo 'How do I undo my last commit?' | python agent.py
"""

import sys
from pathlib import Path

from openai import OpenAI

HERE = Path(__file__).parent
REPLY_TOKENS = 4096  # reasoning counts towards it


def run(request: str) -> str:
    reply = OpenAI().chat.completions.create(
        model="default",
        messages=[
            {"role": "system", "content": prompt("system")},
            {"role": "user", "content": request},
        ],
        max_completion_tokens=REPLY_TOKENS,
    )
    return (reply.choices[0].message.content or "").strip()


def prompt(name: str) -> str:
    return (HERE / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip()


if __name__ == "__main__":
    print(run(sys.stdin.read()))
