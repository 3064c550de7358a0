"""Other vendors' SDKs and coding agents, in the sandbox and through the gateway, for a whole run.

The coding agents are tried only where they are installed.
"""

import re
import shutil
from pathlib import Path

import pytest
from gateway.vendors import Said, Vendor
from support.toy import KEY, OPERATIONS, make_tasks, write_files

from metaopt.gateway.transcript import read_call
from metaopt.run.project import load_project

MANUAL = (Path(__file__).parents[2] / "docs/providers.md").read_text()
SDK_AGENTS = {
    "anthropic": """
import anthropic

client = anthropic.Anthropic()

def run(text):
    request = {"system": open("prompt.md").read(), "messages": [{"role": "user", "content": text}]}
    return client.messages.create(model="claude", max_tokens=100, **request).content[-1].text
""",
    "gemini": """
from google import genai

client = genai.Client()

def run(text):
    config = {"system_instruction": open("prompt.md").read()}
    return client.models.generate_content(model="gemini", contents=text, config=config).text
""",
}
KEYS = {"anthropic": "ANTHROPIC_API_KEY", "gemini": "GOOGLE_API_KEY"}
FIX = "echo 'Know how to shout.' >> prompt.md && git commit -qam 'Explain shout'"
TRY = '"$METAOPT_RUN" tasks'


def play_agent(seen):
    operation, word = re.findall(r'"(\w+) (\w+canary\d+)\W', seen.text)[-1]
    return OPERATIONS[operation](word) if f"how to {operation}" in seen.text else "?"


@pytest.mark.parametrize("api", SDK_AGENTS)
def test_an_agent_on_another_vendors_sdk_is_improved_by_that_vendors_model(toy, api, monkeypatch):
    def model(seen):
        if "report_causes" in seen.text:
            cause = {"title": "No shouting", "explanation": "It is not explained."}
            return Said(calls=[("report_causes", {"causes": [cause]})])
        if '"finish"' not in seen.text:
            return play_agent(seen)
        if seen.has_tool_result:
            return Said(calls=[("finish", {"summary": "Explain shout"})])
        edit = {"path": "prompt.md", "old": "echo.", "new": "echo. Know how to shout."}
        return Said(calls=[("replace", edit)])

    write_files(toy.root, {"agent/agent.py": SDK_AGENTS[api]})
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    monkeypatch.setenv(KEYS[api], "the-real-key")
    toy.configure(agent={"env": [KEYS[api]]}).set_tasks(make_tasks(4, 4, 4))
    with Vendor(model, [api]) as vendor:
        toy.set_model(api=api, base_url=vendor.origin)
        report = toy.configure(budget={"edits": 1, "dollars": 1}).run()
    assert (report["baseline"]["test"], report["best"]["test"]) == (0.25, 0.5)
    assert toy.store().spent().calls == len(vendor.seen)
    analysis = next(seen.text for seen in vendor.seen if "report_causes" in seen.text)
    assert "[system] You transform words." in analysis and KEY not in analysis
    assert "Both GOOGLE_API_KEY" not in analysis


@pytest.mark.parametrize(
    ("table", "key", "role", "model", "is_withheld"),
    [
        ("agent", "ANTHROPIC_AUTH_TOKEN", "helper", {"name": "claude-x"}, True),
        ("agent", "GEMINI_API_KEY", "default", {"api": "gemini"}, True),
        ("agent", "ANTHROPIC_API_KEY", "editor", {"api": "anthropic"}, False),
        ("agent", "GOOGLE_API_KEY", "default", {}, False),  # It may be for a search.
        ("editor", "ANTHROPIC_API_KEY", "default", {"api": "anthropic"}, True),
        ("editor", "ANTHROPIC_API_KEY", "default", {"name": "claude-x", "api": "chat"}, False),
        ("editor", "CODEX_API_KEY", "editor", {"name": "gpt-6-luna"}, True),
        ("editor", "CODEX_API_KEY", "default", {}, False),
    ],
)
def test_a_granted_key_is_withheld_only_where_the_gateway_serves_its_vendor(
    toy, monkeypatch, table, key, role, model, is_withheld
):
    monkeypatch.setenv(key, "the-real-key")
    project = load_project(toy.set_model(role, **model).configure(**{table: {"env": [key]}}).file)
    assert (key not in project.policy(table, []).environment()) == is_withheld
    (note,) = project.key_notes()
    assert ("does not get the key" if is_withheld else "not budgeted") in note


def test_an_editor_that_was_granted_its_vendors_key_stays_within_the_budget(toy, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-real-key")
    ask = "echo 'shout a' | python agent.py"
    editor = {"command": f"{ask} && {FIX}", "env": ["OPENAI_API_KEY"]}
    toy.set_model("editor", name="gpt-6-luna").set_tasks(make_tasks(4, 4, 4))
    done = toy.configure(editor=editor, budget={"edits": 1}).cli("run")
    assert toy.store().calls.dollars("editor:1") > 0
    assert "does not get the key" in done.stderr


@pytest.mark.parametrize(
    ("program", "api", "tool", "argument"),
    [("claude", "anthropic", "Bash", "command"), ("codex", "responses", "exec_command", "cmd")],
)
def test_a_coding_agent_edits_within_the_budget(toy, program, api, tool, argument):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")

    def model(seen):
        if seen.has_tool_result:
            return "Done."
        return Said(calls=[(tool, {argument: f"{FIX} && {TRY}"})]) if tool in seen.text else "OK"

    (command,) = re.findall(rf"command = '({program} .*)'", MANUAL)
    toy.set_tasks(make_tasks(4, 4, 4))
    with Vendor(model, [api]) as vendor:
        toy.set_model("editor", api=api, base_url=vendor.url)
        report = toy.configure(editor={"command": command}, budget={"edits": 1, "dollars": 5}).run()
    assert (report["best"]["test"], vendor.refusals) == (0.5, [])
    assert toy.store().calls.dollars("editor:1") > 0
    last = read_call(toy.store().calls.trace("editor:1")[-1])
    assert ["fixed" in turn.text.lower() for turn in last.sent if turn.role == "tool"] == [True]
    assert len(toy.store().calls.trace("editor:1")) == len(vendor.seen)
