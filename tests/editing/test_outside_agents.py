"""Agents that know nothing of metaopt: `init` wraps them, and a run improves them unchanged."""

import json
import shutil
import sysconfig
import venv

import pytest
from click.testing import CliRunner
from support.toy import PROMPT, Toy, commit_all, git, make_tasks, write_files

from metaopt.cli import main

TASKS = "Question;Answer;Split\n" + "".join(
    f"{task['input']};{task['expected']};{task['split']}\n" for task in make_tasks(4, 4, 4)
)
CLIENT = """\
from openai import OpenAI
from wordbot.prompting import SYSTEM

client = OpenAI()


def answer(question: str) -> str:
    print("thinking")
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    stream = client.chat.completions.create(model="gpt-4o-mini", messages=messages, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
"""
PROMPTING = """\
from pathlib import Path

SYSTEM = (Path(__file__).parents[2] / "prompt.md").read_text()
"""
NODE = """\
import { readFileSync } from "node:fs";

const messages = [
  { role: "system", content: readFileSync("prompt.md", "utf8") },
  { role: "user", content: process.argv[2] },
];
const reply = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
  method: "POST",
  headers: { Authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
  body: JSON.stringify({ model: "gpt-4o-mini", messages }),
});
console.log((await reply.json()).choices[0].message.content);
"""


def wrap_and_run(repo, provider):
    write_files(repo, {"prompt.md": PROMPT, "evals/golden.csv": TASKS, ".gitignore": ".venv\n"})
    commit_all(repo)
    project = Toy(repo.with_name("project"), {})
    arguments = ["init", str(project.root), "--repo", str(repo)]
    done = CliRunner().invoke(main, arguments, env={"OPENAI_BASE_URL": provider.url})
    assert done.exit_code == 0, done.output
    assert provider.url in project.file.read_text()
    with project.file.open("a") as file:
        file.write("[search]\nworkers = 2\n[budget]\nedits = 1\n")
    report = project.run()
    assert git(repo, "status", "--porcelain") == ""
    return report["baseline"]["test"], report["best"]["test"]


def test_the_openai_client_in_a_src_layout_installed_in_its_own_venv(tmp_path, provider):
    repo = tmp_path / "wordbot"
    sources = {"__init__.py": "", "core.py": CLIENT, "prompting.py": PROMPTING}
    write_files(repo / "src/wordbot", sources)
    venv.create(repo / ".venv", symlinks=True)
    (packages,) = repo.glob(".venv/lib/*/site-packages")
    # What an editable install leaves, and this environment's own openai in place of a download.
    (packages / "wordbot.pth").write_text(f"{repo}/src\n{sysconfig.get_path('purelib')}\n")
    assert wrap_and_run(repo, provider) == (0.25, 0.5)


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_node_script_that_takes_an_argument(tmp_path, provider):
    manifest = {"type": "module", "scripts": {"start": "node --env-file=.env src/index.js"}}
    write_files(tmp_path / "bot", {"package.json": json.dumps(manifest), "src/index.js": NODE})
    assert wrap_and_run(tmp_path / "bot", provider) == (0.25, 0.5)
