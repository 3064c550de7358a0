"""A user's grader may run the candidate's answer, so it has its own files and its grants alone."""

import json
import shutil
import sys

import pytest
from support.toy import make_tasks, write_files

from metaopt.fitness.grader_folder import GraderFolder

# It runs the answer from a file in its working folder, as graders of code do.
GRADER = """\
import json, subprocess, sys
import rules

NAMED = "tasks.jsonl", "prod.env", ".env"


def grade(task, answer):
    open("answer.py", "x").write(answer)
    done = subprocess.run([sys.executable, "answer.py"], capture_output=True, text=True)
    return rules.SCORE, done.stdout + done.stderr


if __name__ == "__main__":
    print(json.dumps(grade(**json.load(sys.stdin))))
"""
RULES = (
    "import json, pathlib\nSCORE = json.load(open(pathlib.Path(__file__).with_name('key.json')))"
)
ANSWER = """\
import os
def can(mode, name):
    for path in (name, os.path.join({root!r}, name)):
        try:
            open(path, mode).close()
            return True
        except OSError:
            pass
names = "tasks.jsonl metaopt.toml .env prod.env data/a.txt key.json log.txt rules.py"
print(*[name for name in names.split() if can("r", name)], "|", end=" ")
print(*[name for name in names.split() if can("r+", name)], "|", os.environ.get("CLOUD_KEY"))
"""
PYTHON = {"kind": "python", "entry": "grade:grade"}


@pytest.fixture
def coder(toy, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", "cloud")
    answer = ANSWER.format(root=str(toy.root))
    files = {"grade.py": GRADER, "rules.py": RULES, "key.json": "0.5"}
    files["grade.sh"] = "exec python ./grade.py"
    files |= dict.fromkeys([".env", "prod.env", "data/a.txt", "log.txt"], "")
    write_files(toy.root, files | {"agent/agent.py": f"def run(text): return {answer!r}"})
    toy.set_tasks(make_tasks(2, 2, 2))
    return toy


def reached(toy, **fitness):
    found = json.loads(toy.configure(fitness=fitness).cli("check", "--json").stdout)
    assert {rollout["score"] for rollout in found["rollouts"]} == {0.5}
    return found["rollouts"][0]["feedback"].strip()


@pytest.mark.parametrize("command", [None, "sh grade.sh", f"{sys.executable} ROOT/grade.py"])
def test_an_answer_that_is_run_reaches_only_the_graders_own_files(coder, command):
    fitness = {"kind": "command", "command": str(command).replace("ROOT", str(coder.root))}
    assert reached(coder, **fitness if command else PYTHON) == "key.json rules.py | | None"


def test_a_grader_takes_grants_but_none_opens_the_tasks(coder):
    grants = {"read": ["."], "write": ["log.txt"], "env": ["CLOUD_KEY"]}
    said = reached(coder, **PYTHON, **grants)
    assert said == "prod.env data/a.txt key.json log.txt rules.py | log.txt | cloud"
    coder.configure(fitness={"read": ["tasks.jsonl"]})
    assert "holds tasks" in coder.cli("check", status=1).output
    coder.configure(fitness={"read": [], "env": ["TOY_KEY"]})
    assert "fitness.env: TOY_KEY is a provider's key" in coder.cli("check", status=1).output


def test_a_missing_grant_is_named_and_the_run_continues_with_it(toy):
    grader = "def grade(task, answer): return not open('data/' + 'a.txt').read()"
    write_files(toy.root, {"grade.py": grader, "data/a.txt": ""})
    toy.set_tasks(make_tasks(2, 2, 2))
    assert "[fitness] read = " in toy.configure(fitness=PYTHON).cli("run", status=1).output
    report = toy.configure(fitness={"read": ["data"]}).run()
    assert (report["run"], report["baseline"]["val"]) == ("001", 1)


def test_a_script_outside_the_project_keeps_its_helpers(coder):
    (outside := coder.root.with_name("graders")).mkdir()
    for name in ("grade.py", "rules.py", "key.json"):
        shutil.move(coder.root / name, outside)
    assert reached(coder, kind="command", command="python ../graders/grade.py") == "| | None"


def test_files_that_a_cleaner_took_come_back(tmp_path):
    write_files(tmp_path, {"project/grade.py": "code", "project/cases/a": "case"})
    root = tmp_path / "project"
    folder = GraderFolder(tmp_path / "top", root, [root / "grade.py"], [root / "cases"])
    folder.fill()
    shutil.rmtree(folder.top)
    working = folder.working_folder(tmp_path / "scratch")
    assert [(working / name).read_text() for name in ("grade.py", "cases/a")] == ["code", "case"]
