"""`metaopt init` writes a project that loads, says what it guessed, and overwrites nothing."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.toy import write_files
from support.workspaces import write_task

from metaopt.cli import main
from metaopt.config import load_config
from metaopt.gateway.environment import KEY_VARIABLES
from metaopt.onboarding.init.models import SET_BY_THE_GATEWAY
from metaopt.run.project import load_project

CLIENT = "from openai import OpenAI\n"
FUNCTION = CLIENT + "def answer(question):\n    return OpenAI().ask(model='gpt-4o-mini')\n"


@pytest.fixture(autouse=True)
def no_provider_in_the_environment(monkeypatch):
    for name in (*SET_BY_THE_GATEWAY, *KEY_VARIABLES):
        monkeypatch.delenv(name, raising=False)


def init(folder, *args, status=0):
    done = CliRunner().invoke(main, ["init", str(folder), *map(str, args)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def guess(folder, files):
    write_files(folder, files)
    said = init(folder)
    return tomllib.loads((folder / "metaopt.toml").read_text()), said


def rows(answer=lambda n: f"word{n}", names=("input", "expected"), label="Question"):
    pairs = ((f"{label} {n}", answer(n)) for n in range(30))
    return "".join(json.dumps(dict(zip(names, pair, strict=True))) + "\n" for pair in pairs)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_empty_folder_gets_the_refiner_with_its_tasks(tmp_path):
    init(tmp_path / "new")
    project = load_project(tmp_path / "new/metaopt.toml")
    assert project.config.agent.repo == tmp_path / "new/agent"
    assert project.config.tasks.file == tmp_path / "new/tasks"
    assert all(project.splits) and project.notes.is_file()
    assert not list(tmp_path.rglob("*.pyc"))


@pytest.mark.parametrize("name", ["assistant", "data_scientist"])
def test_a_template_keeps_its_project_apart_from_its_agent(tmp_path, name):
    said = init(tmp_path, "--template", name)
    assert said.endswith("metaopt coeval generate\n" if name == "assistant" else "metaopt check\n")
    assert load_config(tmp_path / "metaopt.toml").agent.repo == tmp_path / "agent"
    assert (tmp_path / "agent/agent.py").is_file() and (tmp_path / "notes.md").is_file()
    assert not (tmp_path / "agent/project").exists()


@pytest.mark.parametrize(
    ("files", "repo", "start"),
    [
        ({"CLAUDE.md": "", ".claude/skills/a/SKILL.md": ""}, ".", "claude -p"),
        ({"notes/AGENTS.md": "", "notes/a/SKILL.md": "", "notes/a/run.py": ""}, "notes", "codex"),
        ({"bot/main.py": FUNCTION, "bot/CLAUDE.md": ""}, "bot", "main:answer"),
        ({}, "agent", "agent:run"),
    ],
)
def test_task_folders_are_found_beside_instructions_code_or_nothing(tmp_path, files, repo, start):
    own = {"environment/main.py": FUNCTION, "environment/AGENTS.md": "", "tests/rows.jsonl": rows()}
    for number, split in enumerate(["train", "train", "val", "test"]):
        write_task(tmp_path / f"evals/{split}/{number}", f"Do job {number}.", files=own)
    config, said = guess(tmp_path, files)
    agent = config["agent"]
    assert agent["repo"] == repo and start in agent.get("command", agent.get("entry"))
    assert config["fitness"] == {"kind": "tests"} and "4 task folders" in said
    assert list(map(len, load_project(tmp_path / "metaopt.toml").splits)) == [2, 1, 1]


@pytest.mark.parametrize(
    ("files", "args", "message"),
    [
        ({"metaopt.toml": "mine"}, [], "exists already"),
        ({"agent/mine.txt": "mine"}, ["--template", "refiner"], "nothing was written"),
        ({}, ["--template", "../metaopt"], "assistant, data_scientist, refiner"),
        ({}, ["--repo", "no/such/folder"], "is not a folder"),
        ({}, ["--repo", ".", "--template", "refiner"], "not both"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, files, args, message):
    write_files(tmp_path, files)
    before = contents(tmp_path)
    assert message in init(tmp_path, *args, status=1)
    assert contents(tmp_path) == before


def test_notes_of_the_users_own_are_kept(tmp_path):
    _, said = guess(tmp_path, {"app.py": FUNCTION, "notes.md": "mine"})
    assert (tmp_path / "notes.md").read_text() == "mine" and "notes.md is kept" in said


def test_a_repo_elsewhere_is_only_read_and_odd_names_are_quoted(tmp_path):
    repo, column = tmp_path / 'my "bot" \\ é', 'Customer\'s "note"'
    files = {
        "app.py": FUNCTION,
        "prompt [v2].md": "Hi",
        "tasks.jsonl": rows(names=(column, "gold")),
    }
    write_files(repo, files | {"boom.py": "raise SystemExit", "broken.py": "def ("})
    before = contents(repo)
    init(tmp_path / "project", "--repo", repo)
    file = tmp_path / "project/metaopt.toml"
    config = load_project(file).config
    assert (config.agent.repo, config.agent.entry) == (repo, "app:answer")
    assert config.agent.editable == ["app.py", r"prompt \[v2\].md"]
    assert config.tasks.columns == {"input": column, "expected": "gold"}
    assert contents(repo) == before
    assert sum("=" in line for line in file.read_text().splitlines()) <= 10


@pytest.mark.parametrize(("folder", "repo"), [("bot", "bot"), ("src", ".")])
def test_the_only_folder_of_code_is_the_agent_unless_it_is_a_part(tmp_path, folder, repo):
    config, _ = guess(tmp_path, {f"{folder}/app.py": FUNCTION, "tasks.jsonl": rows()})
    assert (config["agent"]["repo"], config["agent"]["entry"]) == (repo, "app:answer")
    assert config["tasks"] == {"file": "tasks.jsonl"}


STARTS = {
    "app:reply": {
        "app.py": "import llm\ndef reply(text):\n    return llm.ask(text)\n",
        "llm.py": CLIENT + "def ask(prompt):\n    return OpenAI().chat(prompt)\n",
        "evaluate.py": "import app\ndef run(path):\n    return app.reply(path)\n",
        "tests/test_app.py": FUNCTION,
        ".venv/lib/agent.py": FUNCTION,
    },
    "bot:agent.run": {
        "bot.py": "from pydantic_ai import Agent\nagent = Agent[None, str]('openai:gpt-5')\n"
        "@agent.tool_plain\ndef answer(query: str):\n    return find(query)\n"
    },
    "desk:bot.reply": {
        "desk.py": CLIENT + "class Desk:\n    def __init__(self, model): ...\n"
        "    def ask(self, prompt):\n        return chat(prompt)\n"
        "    def reply(self, text):\n        return self.ask(text)\nbot = Desk('m')\n"
    },
    'bash ask.sh "$(cat)"': {
        "ask.sh": 'curl "$OPENAI_BASE_URL/chat/completions" -d "$1"',
        "deploy.sh": 'scp "$1" server:',
    },
    "desk:Desk().respond": {
        "desk.py": CLIENT
        + "class Desk:\n    def respond(self, text):\n        yield from ask(text)\n"
    },
    "qa:chain.invoke": {"qa.py": "import langchain_openai\nchain = prompt | model\n"},
    "python 'my bot.py'": {"my bot.py": CLIENT + "print(sys.stdin.read())"},
    'python bot.py "$(cat)"': {"bot.py": CLIENT + "print(sys.argv[1])"},
    'python bot.py --question="$(cat)"': {"bot.py": CLIENT + "p.add_argument('-q', '--question')"},
    "python -m bot": {"bot/__init__.py": "", "bot/__main__.py": CLIENT + "print(input())"},
    "python -c 'import sys; from bot.cli import go; sys.exit(go())' -- \"$(cat)\"": {
        "pyproject.toml": '[project.scripts]\nbot = "bot.cli:go"\n',
        "src/bot/cli.py": CLIENT + "def go():\n    p.add_argument('text')\n",
    },
    'node --no-warnings lib/b.js "$(cat)"': {
        "package.json": '{"scripts": {"start": "node --env-file=.env --no-warnings lib/b.js"}}',
        "lib/a.js": "import OpenAI from 'openai'; process.stdin",
        "lib/b.js": "import OpenAI from 'openai'; process.argv[2]",
    },
}


@pytest.mark.parametrize("start", STARTS)
def test_the_way_to_start_is_found(tmp_path, start):
    agent = guess(tmp_path, STARTS[start])[0]["agent"]
    assert agent.get("entry", agent.get("command")) == start


def test_a_tool_is_not_taken_for_the_agent(tmp_path):
    source = (
        "import langchain\ndef ask(query):\n    return web(query)\ng = create_agent(m, [ask])\n"
    )
    assert "from app import g;" in guess(tmp_path, {"app.py": source})[0]["agent"]["command"]


CALLED = {
    "unannotated messages": (
        "async def respond(messages):\n    return say(messages)\nsay = lambda m: m[0]['content']\n",
        "app.py",
        '[{"role": "user", "content": "hi"}]',
        "hi",
    ),
    "a node module": (
        "async function askBot(text) { return [text]; }\nmodule.exports = { askBot: askBot };\n",
        "lib/app.js",
        "hi",
        '["hi"]',
    ),
}


@pytest.mark.parametrize("style", CALLED)
def test_what_is_no_entry_gets_a_command_that_calls_it(tmp_path, style):
    source, path, given, answer = CALLED[style]
    if path.endswith(".js") and not shutil.which("node"):
        pytest.skip("needs node")
    row = {"input": [{"role": "user", "content": "a"}], "ideal": "b"}
    config, _ = guess(tmp_path, {path: source, "tasks.jsonl": f"{json.dumps(row)}\n" * 3})
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = config["agent"]["command"]
    said = subprocess.check_output(
        command, shell=True, cwd=tmp_path, input=given, env=env, text=True
    )
    assert said == f"{answer}\n"


def test_a_config_file_gives_the_model_and_is_editable_if_it_holds_the_prompt(tmp_path):
    files = {"config.yaml": "llm:\n  model: qwen3:8b\nsystem_prompt: Hi\n", "settings.json": "{}"}
    config, _ = guess(tmp_path, files | {"app.py": FUNCTION.replace("'gpt-4o-mini'", "name")})
    assert config["models"]["default"]["name"] == "qwen3:8b"
    assert config["agent"]["editable"] == ["app.py", "config.yaml"]


def test_a_column_of_notes_is_not_taken_for_the_answers(tmp_path):
    sheet = "Correct Reply,Customer Message,Owner,Notes\n" + "yes,Is it late?,Ann,checked\n" * 3
    config, _ = guess(tmp_path, {"app.py": FUNCTION, "cases.csv": sheet})
    assert config["tasks"]["columns"] == {"input": "Customer Message", "expected": "Correct Reply"}


def test_what_cannot_be_guessed_is_left_to_do(tmp_path):
    config, said = guess(tmp_path, {"main.go": "package main", "package.json": "[not json"})
    assert config["agent"] == {"repo": "."} and config["models"] == {"default": {}}
    for step in ("how to start it", "Write tasks.jsonl", "Set `name`"):
        assert step in said


@pytest.mark.parametrize(
    ("answer", "fitness"),
    [
        (lambda n: f"{n}.5", {"kind": "numeric"}),
        (lambda n: f"{n:03}", {"kind": "exact"}),
        (lambda n: {"n": n}, {"kind": "json"}),
        (lambda n: ("Spam", "Ham")[n % 2], {"kind": "exact", "ignore_case": True}),
    ],
)
def test_the_fitness_suits_the_answers(tmp_path, answer, fitness):
    assert guess(tmp_path, {"app.py": FUNCTION, "a.jsonl": rows(answer)})[0]["fitness"] == fitness


def test_a_sheet_as_saved_wins_over_examples_and_settings(tmp_path):
    lines = "".join(f"Ticket {n};team{n}\r\n" for n in range(30))
    sheet = f"\ufeffOur tickets\r\n Question ;Expected Answer\r\n{lines}"
    files = {"app.py": FUNCTION, "examples.jsonl": rows(), "config.json": '{"input": 1}'}
    guess(tmp_path, files | {"data/q3.csv": sheet})
    splits = load_project(tmp_path / "metaopt.toml").splits
    assert {t.expected for tasks in splits for t in tasks} == {f"team{n}" for n in range(30)}


@pytest.mark.parametrize("more", [{}, {"val": "data/dev.jsonl"}])
def test_files_named_for_splits_are_the_splits(tmp_path, more):
    splits = {"train": "data/train.jsonl", "test": "data/test.jsonl", **more}
    files = {path: rows(label=split) for split, path in splits.items()}
    assert guess(tmp_path, files | {"app.py": FUNCTION})[0]["tasks"] == splits


def test_settings_are_taken_from_dotenv_but_no_secret_is(tmp_path):
    source = (
        FUNCTION + "getenv('BOT_MODEL'), getenv('SEARCH_KEY')\nmodel = 'text-embedding-3-small'"
    )
    dotenv = "BOT_MODEL=gpt-5\nSEARCH_KEY=hunter2\nOPENAI_BASE_URL=https://me:hunter2@llm.test/v1\n"
    config, said = guess(tmp_path, {"app.py": source, ".env": dotenv})
    assert config["agent"]["env"] == ["BOT_MODEL"]
    assert config["models"]["default"]["name"] == "gpt-5"
    assert config["models"]["embeddings"]["name"] == "text-embedding-3-small"
    assert "hunter2" not in said + str(config)


def test_an_address_in_the_code_is_reported_and_is_not_given_the_openai_key(tmp_path):
    config, said = guess(tmp_path, {"app.py": FUNCTION + "OpenAI(base_url='https://llm.test/v1')"})
    assert config["models"]["default"]["base_url"] == "https://llm.test/v1"
    assert config["models"]["default"]["api_key_env"] == "LLM_TEST_KEY"
    assert "app.py sets its own address" in said


@pytest.mark.parametrize(
    ("client", "name", "api", "key"),
    [
        ("from anthropic import Anthropic", "claude-haiku-5-5", "anthropic", "ANTHROPIC_API_KEY"),
        ("import claude_agent_sdk", "claude-haiku-5-5", "anthropic", "ANTHROPIC_API_KEY"),
        ("from google import genai", "gemini-3.8-flash", "gemini", "GEMINI_API_KEY"),
    ],
)
def test_an_agent_on_another_vendors_sdk_keeps_its_protocol(tmp_path, client, name, api, key):
    agent = f"{client}\ndef answer(question):\n    return ask(model='{name}')\n"
    config, said = guess(tmp_path, {"bot.py": agent, "tasks.jsonl": rows()})
    assert config["models"]["default"] == {"name": name, "api": api}
    assert f"Export {key}" in said and "Switch" not in said
