"""Does a task in the current folder, one shell command at a time.

It runs whatever its model asks for, so outside metaopt, start it only in a container.
"""

import json
import subprocess
import sys
from pathlib import Path

from openai import OpenAI

PROMPT = Path(__file__).parent / "prompts/system.md"
MOST_STEPS = 12
COMMAND_SECONDS = 30
OUTPUT_CHARS = 2000
SHELL = {
    "type": "function",
    "function": {
        "name": "shell",
        "description": "Run a shell command.",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string"}},
            "required": ["command"],
        },
    },
}


def run(instruction: str) -> str:
    client = OpenAI()
    messages = [
        {"role": "system", "content": PROMPT.read_text(encoding="utf-8")},
        {"role": "user", "content": instruction},
    ]
    for _ in range(MOST_STEPS):
        reply = client.chat.completions.create(model="default", messages=messages, tools=[SHELL])
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            output = shell(json.loads(call.function.arguments)["command"])
            messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
    return "Out of steps."


def shell(command: str) -> str:
    try:
        done = subprocess.run(command, shell=True, capture_output=True, timeout=COMMAND_SECONDS)
    except subprocess.TimeoutExpired:
        return "Timed out."
    return (done.stdout + done.stderr).decode(errors="replace")[:OUTPUT_CHARS]


if __name__ == "__main__":
    print(run(sys.stdin.read()))
