"""A small project, and a scripted model that can both play its agent and improve it.

A task names an operation and a word. The model applies only the operations that the agent's
prompt mentions, so each edit that adds one is a real gain.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.provider import call, calls, text_of

OPERATIONS = {
    "echo": lambda word: word,
    "shout": str.upper,
    "reverse": lambda word: word[::-1],
    "double": lambda word: word * 2,
}
KEY = "sk-real-key-0123456789"
AGENT = """\
import json, os, sys
from http.client import HTTPConnection


def ask(text, **fields):
    messages = [{"role": "system", "content": open("prompt.md").read()}]
    messages.append({"role": "user", "content": text})
    link = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    body = json.dumps({"model": "default", "messages": messages, **fields})
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    link.request("POST", "/v1/chat/completions", body, key)
    return json.load(link.getresponse())["choices"][0]["message"]["content"]


def run(text):
    return ask(text)


if __name__ == "__main__":
    print(run(sys.stdin.read()))
"""
PROMPT = "You transform words.\nKnow how to echo.\n"
# With these, a search always has something left to fix.
UNSOLVABLE = [
    {"id": f"never-{split}", "split": split, "input": f"echo never{split}", "expected": "x"}
    for split in ("train", "val")
]


def make_tasks(train=8, val=8, test=12):
    names = list(OPERATIONS)
    return [
        {
            "id": f"{split}{n}",
            "split": split,
            "input": f"{names[n % 4]} {split}canary{n}",
            "expected": OPERATIONS[names[n % 4]](f"{split}canary{n}"),
        }
        for split, size in (("train", train), ("val", val), ("test", test))
        for n in range(size)
    ]


def role_of(request):
    system = request["messages"][0]["content"]
    if system.startswith(("You diagnose", "You find out")):
        return "editor" if "The analysis is over" in text_of(request) else "analyzer"
    return "editor" if system.startswith("You improve") else "agent"


def play_agent(request):
    prompt, task = request["messages"][0]["content"], request["messages"][-1]["content"]
    operation, _, word = task.partition(" ")
    return OPERATIONS[operation](word) if f"how to {operation}" in prompt else "?"


def model(request):
    role, text = role_of(request), text_of(request)
    if role == "agent":
        tools = [tool["function"]["name"] for tool in request.get("tools", [])]
        return calls(call(tools[0])) if "a test of your tools" in text else play_agent(request)
    if role == "analyzer":
        failed = re.findall(r"fail, score.*?## Input\n(\w+)", text, re.DOTALL)
        return f"CAUSE: the prompt does not explain {failed[0] if failed else 'anything'}."
    operation = re.findall(r"does not explain (\w+)", text)[-1]
    last = "Know how to echo.\n"
    edit = call("replace", path="prompt.md", old=last, new=f"{last}Know how to {operation}.\n")
    return calls(edit, call("finish", summary=f"Explain {operation}"))


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k} = {toml(v)}" for k, v in value.items() if v is not None) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, default=str)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-c", "gc.auto=0", *args]  # it would repack in the background
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def commit_all(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Commit")


@dataclass
class Toy:
    root: Path
    tables: dict

    @classmethod
    def create(cls, root, url, tasks=None, **tables):
        write_files(root, {"agent/agent.py": AGENT, "agent/prompt.md": PROMPT})
        price = {"input": 1.0, "output": 4.0}
        default = {"name": "scripted", "base_url": url, "api_key_env": "TOY_KEY", "price": price}
        toy = cls(
            root,
            {
                "agent": {"repo": "agent", "entry": "agent:run"},
                "tasks": {"file": "tasks.jsonl"},
                "fitness": {"kind": "exact"},
                "models": {"default": default},
                "search": {"workers": 4, "iterations": 1},
                "budget": {"edits": 6},
            },
        )
        toy.set_tasks(tasks or make_tasks())
        return toy.configure(**tables)

    @property
    def file(self):
        return self.root / "metaopt.toml"

    def configure(self, **tables):
        """Merges keys into the config's tables. None removes a key."""
        for name, table in tables.items():
            self.tables[name] = {**self.tables.get(name, {}), **table}
        self.file.write_text("".join(f"{k} = {toml(v)}\n" for k, v in self.tables.items()))
        return self

    def set_model(self, role="default", **keys):
        return self.configure(models={role: {**self.tables["models"]["default"], **keys}})

    def set_tasks(self, tasks):
        (self.root / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))

    def start(self, *args, **options):
        """The real command line, in a process of its own."""
        command = [sys.executable, "-m", "metaopt", *args]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        env = os.environ | {"TOY_KEY": KEY}
        return subprocess.Popen(command, cwd=self.root, env=env, **pipes | options)

    def cli(self, *args, status=0):
        """The command line in this process, which is quicker. Returns click's result."""
        from click.testing import CliRunner

        from metaopt.cli import main

        arguments = [*args, "--config", str(self.file)]
        done = CliRunner().invoke(main, arguments, env={"TOY_KEY": KEY}, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    def run(self, *args):
        return json.loads(self.cli("run", "--json", *args).stdout)

    def store(self):
        from metaopt.store import Store, find_run

        return Store(find_run(self.root).database)
