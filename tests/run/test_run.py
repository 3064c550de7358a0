"""The main job, from the command line."""

import json
import subprocess
import sys

import pytest
from support import toy as toys
from support.toy import KEY, commit_all, git, write_files

from metaopt.git import CandidateRepo
from metaopt.store import find_run


def snapshot_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def baseline_files(toy):
    return set(CandidateRepo(find_run(toy.root).git).files(toy.store().state.baseline.tree))


def test_a_run_improves_the_agent_and_leaves_its_repo_alone(toy, provider):
    repo = toy.root / "agent"
    commit_all(repo)
    before = snapshot_of(repo)
    report = toy.run()
    assert report["verdict"] == "improved"
    assert (report["baseline"]["test"], report["best"]["test"]) == (0.25, 1.0)
    assert report["spent"]["dollars"] == pytest.approx(len(provider.requests) * 140e-6)
    assert snapshot_of(repo) == before
    (patch,) = toy.root.glob(f"population/*/{report['best']['id'][:8]}*.diff")
    git(repo, "apply", patch)
    assert all(name in (repo / "prompt.md").read_text() for name in toys.OPERATIONS)
    assert not any(KEY.encode() in content for content in snapshot_of(toy.root).values())


def test_held_out_tasks_never_reach_the_analyzer_or_the_editor(toy, provider):
    """Not through the repo, its history, or an error that quotes the input."""
    tasks = (toy.root / "tasks.jsonl").read_text()
    crash = "def run(text):\n    assert 'reverse' not in text, text\n"
    files = {
        "agent/agent.py": toys.AGENT.replace("def run(text):\n", crash),
        "copy.txt": tasks,
        "docs/case.md": "We saw **Shout**\n  valcanary1 go wrong.",
        ".env": "OTHER_KEY=1",
    }
    write_files(toy.root, files)
    (toy.root / "agent/agent.py").rename(toy.root / "main.py")
    (toy.root / "agent/prompt.md").rename(toy.root / "prompt.md")
    toy.configure(agent={"repo": ".", "entry": "main:run"}, budget={"edits": 3})
    commit_all(toy.root)
    toy.run()
    assert baseline_files(toy) == {"main.py", "prompt.md"}
    own = json.dumps([r for r in provider.requests if toys.role_of(r) != "agent"])
    assert "traincanary" in own
    assert "valcanary" not in own
    assert "testcanary" not in own
    assert git(toy.root, "status", "--porcelain") == ""


def test_a_dirty_repo_is_taken_as_it_stands_and_said_so(toy):
    repo = toy.root / "agent"
    write_files(repo, {".gitignore": "*.tmp\n", "old.md": "old"})
    commit_all(repo)
    write_files(
        repo, {"prompt.md": toys.PROMPT + "Know how to shout.\n", "new.md": "", "a.tmp": ""}
    )
    (repo / "old.md").unlink()
    told = toy.configure(budget={"edits": 0}).cli("run").stderr
    assert "plus uncommitted changes to 3 files" in told
    assert baseline_files(toy) == {".gitignore", "agent.py", "prompt.md", "new.md"}
    assert toy.store().population()[0].val == 0.5


def test_an_async_openai_agent_runs_in_its_own_venv(toy):
    venv = toy.root / "agent/.venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    ours = next(path for path in sys.path if path.endswith("site-packages"))
    write_files(site, {"only_here.py": "ROLE = 'system'", "ours.pth": ours})
    source = """import openai, only_here
client = openai.AsyncOpenAI()
async def run(text):
    messages = [{"role": only_here.ROLE, "content": open("prompt.md").read()}]
    messages.append({"role": "user", "content": text})
    reply = await client.chat.completions.create(model="gpt-5", messages=messages)
    return reply.choices[0].message.content
"""
    write_files(toy.root, {"agent/agent.py": source})
    assert toy.configure(budget={"edits": 0}).run()["baseline"]["val"] == 0.25


def test_a_shell_agent_and_an_outside_editor_need_no_model(toy):
    editor = (
        'grep -q traincanary && ls "$METAOPT_EVIDENCE"/traces/*fail* >/dev/null'
        f" && ! cat {toy.root}/tasks.jsonl && echo 'tr a-z A-Z' > agent.sh && echo Shout"
    )
    write_files(toy.root, {"agent/agent.sh": "cat"})
    toy.set_tasks([task | {"expected": task["input"].upper()} for task in toys.make_tasks()])
    toy.configure(agent={"entry": None, "command": "sh agent.sh"}, editor={"command": editor})
    report = toy.configure(models={"default": None}).run()
    assert (report["verdict"], report["stop_reason"]) == ("improved", "perfect")
    assert toy.store().attempt(1).summary == "Shout"


@pytest.mark.parametrize(
    ("tables", "told"),
    [
        ({"agent": {"timout": 1}}, "agent.timout: unknown key. Did you mean `timeout`?"),
        ({"search": {"workers": "4"}}, "search.workers: should be a valid integer"),
        ({"agent": {"repo": "nowhere"}}, "agent.repo:"),
        ({"agent": {"entry": "agent"}}, "module:function"),
        ({"agent": {"entry": "agent:missing"}}, "has no attribute 'missing'"),
        ({"agent": {"entry": None, "command": "nosuch"}}, "nosuch: not found"),
        ({"agent": {"editable": ["prompts/*"]}}, "agent.editable: no file matches"),
        ({"agent": {"env": ["TOY_KEY"]}}, "never reaches a candidate"),
        ({"editor": {"command": "nosuch --go"}}, "editor.command"),
        ({"fitness": {"kind": "exakt"}}, "fitness.kind"),
        ({"fitness": {"kind": "python", "entry": "nosuch:grade"}}, "No module named 'nosuch'"),
        ({"budget": {"rollouts": 10}}, "budget.rollouts: 10 is too few"),
    ],
)
def test_a_mistake_gives_one_clear_message_before_anything_is_spent(toy, provider, tables, told):
    assert told in toy.configure(**tables).cli("run", status=1).stderr
    assert not provider.requests
    assert not list(toy.root.glob("runs/*"))


def test_one_flag_moves_the_run_to_another_model(toy, provider):
    assert "Add --base-url" in toy.cli("run", "--model", "other", status=1).stderr
    toy.configure(budget={"edits": 0}).run("--model", "other", "--base-url", provider.url)
    assert {request["model"] for request in provider.requests} == {"other"}


def test_another_model_is_not_taken_to_be_repeatable(toy, provider):
    toy.configure(agent={"repeatable": True}, budget={"edits": 1})
    toy.run("--model", "other", "--base-url", provider.url)
    trials = {rollout.trial for rollout in toy.store().rollouts(split="val")}
    assert "baseline" in trials and "" not in trials  # That is a repeatable agent's only trial.


def test_a_paid_model_gets_a_default_cap_that_is_printed(toy):
    toy.set_tasks([task | {"input": f"echo {task['expected']}"} for task in toys.make_tasks()])
    assert "$5" in toy.configure(budget={"edits": None}).cli("run").stderr


def test_in_a_shared_folder_the_graders_helpers_are_hidden_and_the_users_folders_kept(toy):
    files = {
        "main.py": "import shared, analysis.steps\ndef run(text): return text",
        "grade.py": "import shared, rules\ndef grade(task, answer): return False",
        "rules.py": "KEY = open('key.json').read()",
        **dict.fromkeys(["shared.py", "analysis/steps.py", "runs/001/mine.txt"], "# mine"),
        "key.json": "{}",
    }
    write_files(toy.root, files)
    toy.configure(agent={"repo": ".", "entry": "main:run"}, budget={"edits": 0})
    assert toy.configure(fitness={"kind": "python", "entry": "grade:grade"}).run()["run"] == "002"
    assert files.keys() - baseline_files(toy) == {"grade.py", "rules.py", "key.json"}


def test_an_editor_script_may_lie_beside_the_config(toy):
    write_files(toy.root, {"edit.py": "open('prompt.md', 'a').write('Know how to shout.')"})
    toy.configure(editor={"command": "python edit.py"}, budget={"edits": 1})
    assert toy.run()["accepted"] == 1
