"""Other people's agents on task folders, from `check` to `export`, and Harbor's reading of a task.

Each is tried only where it is installed.
"""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from gateway.vendors import Said, Vendor
from support.toy import OPERATIONS, Toy, make_tasks, write_files
from support.workspaces import DOCKERFILE, busybox_image, needs_podman, write_task

from metaopt.cli import main
from metaopt.config import TasksConfig
from metaopt.errors import InputError
from metaopt.tasks.task_folders import read_task_folders

MANUAL = (Path(__file__).parents[2] / "docs/workspaces.md").read_text()
LESSON = "Know how to shout."


def installed(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def python_of(program):
    return Path(shutil.which(program)).resolve().with_name("python")


def write_tasks(root, files):
    for task in make_tasks(4, 4, 4):
        own = files | {"solution/solve.sh": f"echo {task['expected']} > out.txt"}
        check, metadata = f"grep -qx {task['expected']} out.txt", {"split": task["split"]}
        write_task(root / "tasks" / task["id"], task["input"], check, own, metadata=metadata)


def scripted(tool, edit, finish):
    """Echoes, and shouts once its instructions say how. `finish` is its second reply."""

    def model(seen):
        if "report_causes" in seen.text:
            cause = {"title": "No shouting", "explanation": "It is not explained."}
            return Said(calls=[("report_causes", {"causes": [cause]})])
        if '"name": "finish"' in seen.text:
            done = ("finish", {"summary": "Explain shout"})
            return Said(calls=[done if seen.has_tool_result else ("replace", edit)])
        asked = re.findall(r"(echo|shout|reverse|double) (\w+canary\d+)", seen.text)
        if seen.has_tool_result or not asked or f'"{tool}"' not in seen.text:
            return finish if asked else "OK"
        operation, word = asked[0]
        knows = operation == "echo" or f"how to {operation}" in seen.text
        answer = OPERATIONS[operation](word) if knows else "unsure"
        return Said(calls=[(tool, {"command": f"echo {answer} > out.txt; ls /stamp"})])

    return model


def check_run_and_export(toy, path):
    assert "4 of 4 solutions pass" in toy.cli("check", "--rollouts", "1").stdout
    report = toy.run()
    assert (report["baseline"]["test"], report["best"]["test"]) == (0.25, 0.5)
    assert not any(rollout.crashed for rollout in toy.store().rollouts())
    toy.cli("export", "--dir", str(toy.root / "better"))
    assert LESSON in (toy.root / "better" / path).read_text()
    return next(toy.store().rollouts(split="train", passed=True)).workspace


@needs_podman
@installed("mini")
def test_mini_swe_agent_is_improved_in_a_container_that_has_no_python(toy):
    python, path = python_of("mini"), "src/minisweagent/config/mini.yaml"
    (package,) = python.parents[1].glob("lib/*/site-packages/minisweagent")
    shutil.rmtree(toy.root / "agent")
    shutil.copytree(package, toy.root / "agent/src/minisweagent")
    busybox_image()
    write_tasks(toy.root, {"environment/Dockerfile": f"{DOCKERFILE}RUN touch /stamp\n"})
    (agent,) = re.findall(r"```toml\n(\[agent\]  # mini-swe-agent.*?)```", MANUAL, re.DOTALL)
    toy.tables["agent"] = tomllib.loads(agent)["agent"] | {"repo": "agent", "python": python}
    opening = "You are a helpful assistant that can interact with a computer."
    edit = {"path": path, "old": opening, "new": f"{opening} {LESSON}"}
    submit = Said(calls=[("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})])
    with Vendor(scripted("bash", edit, submit), ["chat"]) as vendor:
        toy.set_model(base_url=vendor.url).configure(
            tasks={"file": "tasks"}, fitness={"kind": "tests"}, budget={"edits": 1}
        )
        shown = check_run_and_export(toy.configure(search={"workers": 2}), path)
    assert re.search(r'"returncode": 0.*/stamp', shown["Commands"])


@installed("claude")
@pytest.mark.parametrize("is_contained", [False, pytest.param(True, marks=needs_podman)])
def test_claude_code_is_improved_by_edits_to_its_claude_md(tmp_path, is_contained):
    # Claude Code needs a shell that it knows by name.
    dockerfile = (
        f"{DOCKERFILE}RUN mv /app/bash /bin/bash; mkdir -m 1777 /tmp\nENV SHELL=/bin/bash\n"
    )
    image = {"environment/Dockerfile": dockerfile} if is_contained and busybox_image() else {}
    write_tasks(tmp_path, image)
    for folder in tmp_path.glob("tasks/*/environment"):
        shutil.copy(shutil.which("bash-static") or pytest.skip("no static bash"), folder / "bash")
    write_files(tmp_path, {"CLAUDE.md": "Know how to echo.\n"})
    assert CliRunner().invoke(main, ["init", str(tmp_path)]).exit_code == 0
    toy = Toy(tmp_path, tomllib.loads((tmp_path / "metaopt.toml").read_text()))
    edit = {"path": "CLAUDE.md", "old": "echo.", "new": f"echo. {LESSON}"}
    with Vendor(scripted("Bash", edit, "Done."), ["anthropic"]) as vendor:
        toy.set_model(api="anthropic", base_url=vendor.origin, api_key_env="TOY_KEY")
        toy.configure(budget={"edits": 1, "dollars": 50}, search={"workers": 2, "iterations": 1})
        shown = check_run_and_export(toy, "CLAUDE.md")
    assert "1. echo" in shown["Commands"] and "CLAUDE.md" not in shown["Changes in the workspace"]


HARBORS_READING = """
import json, sys
from harbor.models.task.task import Task
from harbor.models.task.verifier_mode import resolve_verifier_environment_definition as apart

def read(folder):
    task = Task(folder)
    agent, tests, shared = task.config.agent, task.config.verifier, task.config.environment
    verifier = apart(task.config, task.paths)
    own = verifier.config if verifier else shared
    modes = agent.network_mode or shared.network_mode, tests.network_mode or own.network_mode
    network = [mode == "public" for mode in modes]
    return [
        task.instruction, agent.timeout_sec, tests.timeout_sec, shared.build_timeout_sec, *network,
        shared.docker_image, shared.workdir, shared.cpus, shared.memory_mb, shared.storage_mb,
        own.env | tests.env,
        verifier and [verifier.directory.name, own.docker_image, own.memory_mb],
    ]

print(json.dumps(list(map(read, sys.argv[1:]))))
"""
SETTINGS = [
    '[environment]\ndocker_image = "a/b:1"\nmemory_mb = 9\n'
    '[verifier]\nenvironment_mode = "separate"',
    '[verifier.environment]\ndocker_image = "c/d:1"\nnetwork_mode = "no-network"\nenv = {A = "1"}',
    'version = "1.0"\n[environment]\nmemory = "1.5G"\nstorage = "512m"\nallow_internet = false',
    '[environment]\nallow_internet = false\nnetwork_mode = "public"\ncpus = 0.5\nworkdir = "/w"',
    '[environment]\ndocker_image = "a/b:1"\nenv = {A = "1", B = "2"}\n[verifier]\nenv = {B = "3"}',
    '[agent]\nnetwork_mode = "no-network"\n[verifier]\nnetwork_mode = "no-network"\nnew_key = 1',
]


@installed("harbor")
def test_tasks_that_harbor_writes_are_read_as_harbor_reads_them(tmp_path):
    env = os.environ | {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    def generate(name, *options):
        command = ["harbor", "task", "init", f"org/{name}", "--tasks-dir", tmp_path, *options]
        subprocess.run(command, env=env, check=True, stdin=subprocess.DEVNULL)
        with (tmp_path / name / "instruction.md").open("a") as instruction:
            instruction.write("Do it.\n")
        return tmp_path / name

    shared = "--verifier-mode", "shared", "--include-canary-strings"
    folders = [generate("plain"), generate("marked", *shared)]
    for number, settings in enumerate(SETTINGS):
        folders.append(shutil.copytree(folders[1], tmp_path / str(number)))
        (folders[-1] / "task.toml").write_text(settings)
    theirs = subprocess.check_output(
        [python_of("harbor"), "-c", HARBORS_READING, *folders], env=env
    )
    for folder, expected in zip(folders, json.loads(theirs), strict=True):
        (task,) = read_task_folders(folder, TasksConfig())
        own = task.workspace
        network = [phase.network is not False for phase in (own.agent, own.tests)]
        assert expected == [
            *(task.input, own.agent.timeout, own.tests.timeout, own.build_timeout, *network),
            *(own.image, own.workdir, own.cpus, own.memory_mb, own.storage_mb, own.tests.env),
            (apart := own.verifier) and [apart.defined_in, apart.image, apart.memory_mb],
        ]
    with pytest.raises(InputError, match="multi-step"):
        read_task_folders(generate("steps", "--steps", "2"), TasksConfig())
