"""Whole runs on task folders, and on rows that name files."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import toy as toys
from support.provider import call, calls
from support.toy import write_files
from support.workspaces import DOCKERFILE, busybox_image, needs_podman, write_task

import metaopt
from metaopt.editing.calls import describe_calls
from metaopt.gateway.conversation import commands
from metaopt.store.calls import Call

TERMINAL = Path(__file__).parents[2] / "baseline_repo/terminal"
SHELL_AGENT = f"""{toys.AGENT.partition("def run")[0]}
import subprocess

def run(text):
    home = os.getcwd()
    os.chdir(os.environ["METAOPT_AGENT"])
    command = ask(text).split("\\n")[1]
    return subprocess.run(command, shell=True, cwd=home, capture_output=True, text=True).stdout
"""


def model(request):
    reply = toys.model(request)
    is_task = toys.role_of(request) == "agent" and isinstance(reply, str)
    return f"```bash\necho '{reply}' > out.txt\n```" if is_task else reply


@pytest.fixture
def folders(toy, provider):
    provider.script = model
    for task in toys.make_tasks(4, 4, 4):
        files = {"solution/solve.sh": f"echo {task['expected']} > out.txt"}
        check = f"echo looking; grep -qx {task['expected']} out.txt"
        metadata = {"split": task["split"]}
        write_task(toy.root / "tasks" / task["id"], task["input"], check, files, metadata=metadata)
    write_files(toy.root, {"agent/agent.py": SHELL_AGENT})
    return toy.configure(tasks={"file": "tasks"}, fitness={"kind": "tests"}, budget={"edits": 1})


def test_a_run_improves_the_agent_and_its_evidence_shows_commands_diffs_and_tests(
    folders, provider
):
    report = folders.run()
    assert (report["baseline"]["test"], report["best"]["test"]) == (0.25, 0.5)
    read = "".join(toys.text_of(r) for r in provider.requests if toys.role_of(r) != "agent")
    page = next(folders.root.glob("analysis/*/report.html")).read_text()
    for shown in ("Commands", "1. echo", "+++ b/out.txt", "Test output", "looking"):
        assert shown in read and shown in page
    assert "valcanary" not in read and "testcanary" not in read + page
    folders.cli("gc")
    assert len({rollout.tree for rollout in folders.store().rollouts() if rollout.workspace}) == 1


def test_check_names_the_tasks_whose_tests_do_not_tell_work_from_none(folders):
    faults = {
        "train1/solution/solve.sh": "exit 3",
        "train2/tests/test.sh": "echo 1 > /logs/verifier/reward.txt",
    }
    write_files(folders.root / "tasks", faults)
    said = folders.cli("check").stdout
    assert "3 of 4 solutions pass, and 3 of 4 untouched workspaces fail" in said
    assert "solution fails the tests of train1" in said and "passes the tests of train2" in said


def test_tests_that_write_no_reward_stop_the_run_and_score_nothing(folders):
    for script in folders.root.glob("tasks/*/tests/test.sh"):
        script.write_text("echo the runner is gone")
    said = folders.cli("run", status=1).output
    assert "wrote no reward" in said and "the runner is gone" in said
    assert not any(folders.store().rollouts(graded=True))


GRADER = """
def grade(task, answer, *, workspace, trace):
    asked = [message["content"] for message in trace if message["role"] == "assistant"]
    left = open(workspace / "out.txt").read().strip()
    return len(asked) == 1 and left in asked[0] and left != "?"
"""


@pytest.mark.parametrize("kind", ["python", "command", "function"])
def test_a_grader_gets_the_trace_and_the_workspace_that_it_asks_for(folders, kind, monkeypatch):
    main = "import json, pathlib, sys\ngiven = json.load(sys.stdin)\n"
    main += "given['workspace'] = pathlib.Path(given['workspace'])\nprint(int(grade(**given)))"
    write_files(folders.root, {"grader.py": GRADER, "main.py": GRADER + main})
    tables = {
        "python": {"kind": "python", "entry": "grader:grade"},
        "command": {
            "kind": "command",
            "command": "python main.py",
            "needs": ["trace", "workspace"],
        },
    }
    folders.configure(fitness=tables.get(kind, {}), budget={"edits": 0})
    if kind == "function":
        monkeypatch.setenv("TOY_KEY", toys.KEY)
        exec(GRADER, defined := {})
        metaopt.optimize(config=folders.file, fitness=defined["grade"])
    else:
        folders.run()
    assert {r.task for r in folders.store().rollouts(split="val", passed=True)} == {"val0"}


def test_a_rollout_sees_the_files_of_its_own_row_and_no_others(toy):
    rows = [
        {"input": "What is in it?", "files": f"scans/{n}.pdf", "expected": f"page {n}"}
        for n in range(12)
    ]
    files = {f"agent/scans/{n}.pdf": f"page {n}" for n in range(12)}
    code = """import glob, os
seen = glob.glob("scans/*") + glob.glob(os.environ["METAOPT_AGENT"] + "/scans/*")
assert seen == [os.environ["METAOPT_FILES"]] and open("prompt.md").read()
print(open(seen[0]).read())"""
    table = "\n".join(map(json.dumps, rows))
    write_files(toy.root, files | {"agent/agent.py": code, "agent/rows.jsonl": table})
    agent = {"entry": None, "command": "python agent.py"}
    toy.configure(agent=agent, tasks={"file": "agent/rows.jsonl"}, budget={"edits": 0})
    assert toy.run()["baseline"]["val"] == 1


def test_the_templates_solutions_pass_and_its_agent_uses_its_shell(toy, provider):
    def script(request):
        tools = [tool["function"]["name"] for tool in request.get("tools", [])]
        if tools != ["shell"]:
            return toys.model(request)
        return "Done." if request["messages"][2:] else calls(call("shell", command="ls"))

    provider.script = script
    shutil.copytree(TERMINAL, toy.root / "agent", dirs_exist_ok=True)
    tasks = toy.root / "agent/project/tasks"
    for settings in tasks.glob("*/task.toml"):  # Only train tasks are checked.
        settings.write_text(re.sub("split = .*", 'split = "train"', settings.read_text()))
    for split in ("val", "test"):
        write_task(tasks / split, f"The one {split} task.", metadata={"split": split})
    toy.configure(tasks={"file": str(tasks)}, fitness={"kind": "tests"})
    found = json.loads(toy.cli("check", "--json", "--rollouts", "1").stdout)
    assert set(found["task_folders"].values()) == {36}
    assert "1. ls" in found["rollouts"][0]["details"]["workspace_trace"]["Commands"]


def test_a_trace_of_hundreds_of_turns_stays_readable_when_the_agent_drops_old_ones():
    history, made = [], []
    for step in range(300):
        reply = calls(call("shell", command=f"cat {step}"))
        sent = [{"role": "user", "content": "The task."}, *history[-10:]]
        made.append(Call("default", "chat/completions", {"messages": sent}, reply, 0, 0))
        history += [reply["choices"][0]["message"], {"role": "tool", "content": "x" * 9000}]
    whole, listed = "\n".join(describe_calls(made)), commands(made).splitlines()
    assert whole.count("The task.") == 1 and len(whole) < 300 * 2500
    assert len(listed) == 599 and listed[-1] == "300. cat 299"


def podman(*words):
    return subprocess.check_output(["podman", *words], text=True).split()


@pytest.mark.parametrize(
    "where",
    ["folder", *(pytest.param(name, marks=needs_podman) for name in ("container", "build"))],
)
def test_nothing_outlives_a_kill(folders, tmp_path, monkeypatch, where):
    import psutil

    marker = f"sleep 9{os.getpid()}"
    for task in (folders.root / "tasks").iterdir() if where != "folder" else ():
        busybox_image()
        step = f"RUN {marker}\n" * (where == "build")
        write_files(task, {"environment/Dockerfile": DOCKERFILE + step})
    command = f"mkdir locked; : > locked/x; chmod 0 locked; {marker}"
    folders.configure(agent={"entry": None, "command": command}, search={"workers": 2})
    (temp := tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp))

    def sleepers():
        found = psutil.process_iter(["cmdline"])
        return [p for p in found if " ".join(p.info["cmdline"] or []) == marker]

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    with folders.start("run", start_new_session=True) as run:
        wait_until(lambda: sleepers() or run.poll())
        assert run.poll() is None, run.stderr.read()
        ids = set() if where == "folder" else set(podman("ps", "-aq", "--external"))
        mounts = Path(f"/proc/{sleepers()[0].pid}/mountinfo").read_text()
        own = [name for name in ids if name in mounts or where == "build"]
        os.killpg(run.pid, signal.SIGKILL)
    wait_until(lambda: not sleepers() and not any(temp.iterdir()))
    assert own or where == "folder"
    assert str(temp) not in Path("/proc/mounts").read_text()
    wait_until(lambda: not own or not set(own) & set(podman("ps", "-aq", "--external")))
