"""Task folders are read as Harbor reads them, and a row's files are found."""

import json

import pytest
from support.toy import write_files
from support.workspaces import write_task

from metaopt.config import TasksConfig
from metaopt.errors import InputError
from metaopt.records import Phase
from metaopt.tasks import read_tasks, split_tasks
from metaopt.tasks.splits import join_spellings
from metaopt.tasks.task_folders import read_task_folders

OLD_STYLE = """\ufeffversion = "1.0"\r
[metadata]\r
difficulty = "hard"\r
split = "Dev"\r
[verifier]\r
timeout_sec = 90.0\r
[agent]\r
timeout_sec = 30\r
user = 1000\r
[environment]\r
docker_image = "some/image:1"\r
memory = "2G"\r
gpus = 0\r
mcp_servers = []\r
allow_internet = false\r
"""


def read(folder):
    return read_task_folders(folder, TasksConfig())


def test_a_task_brings_its_settings_and_loses_its_canary_lines(tmp_path):
    instruction = "\ufeff<!-- CANARY 1 -->\r\n# canary GUID\r\n\r\n# Title\r\n# canary\r\n"
    write_task(tmp_path / "set/one", instruction, files={"task.toml": OLD_STYLE})
    write_files(tmp_path, {"README.md": "", ".git/instruction.md": "", "two/instruction.md": "Go"})
    one, two = read(tmp_path)
    assert (one.id, one.input, one.split) == ("set/one", "# Title\n# canary\n", "val")
    assert one.row()["difficulty"] == "hard" and one.workspace.memory_mb == 2048
    assert one.workspace.agent == Phase(30, False, "1000") and one.workspace.tests.timeout == 90
    assert two.workspace.tests == Phase(600) and not two.workspace.has_image


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"environment/docker-compose.yaml": ""}, "compose files"),
        ({"task.toml": "[[steps]]\nname = 'a'", "instruction.md": ""}, "multi-step"),
        ({"task.toml": "environment.gpus = 1"}, "GPUs"),
        ({"task.toml": "environment.os = 'windows'"}, "windows"),
        ({"task.toml": "agent.network_mode = 'allowlist'"}, "allowlist"),
        ({"task.toml": "[verifier.environment]", "tests/compose.yaml": ""}, "tests/compose.yaml"),
        ({"task.toml": "environment.mcp_servers = [{name = 'a'}]"}, "MCP"),
        ({"task.toml": "agent.network_mode='no-network'", "environment/Dockerfile": ""}, "changes"),
        ({"task.toml": "agent.timeout_sec = 'long'"}, "task.toml: agent.timeout_sec"),
        ({"task.toml": "[agent"}, "task.toml: Expected"),
        ({"instruction.md": "# canary\n"}, "it is empty"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(tmp_path, files, named):
    write_task(tmp_path / "good")
    write_task(tmp_path / "bad", files=files)
    with pytest.raises(InputError, match=rf"(?s)1 task cannot be run.*bad.*{named}"):
        read(tmp_path)


def test_one_instruction_about_different_files_makes_different_tasks(tmp_path):
    for number in range(30):
        files = {"environment/a.txt": str(number // 2)}
        write_task(tmp_path / str(number), "Make the tests pass, please.", files=files)
    splits = join_spellings(split_tasks(read(tmp_path), TasksConfig()), dict)
    homes = {task.id: name for name, tasks in splits._asdict().items() for task in tasks}
    assert min(map(len, splits)) > 2
    assert all(homes[str(number)] == homes[str(number + 1)] for number in range(0, 30, 2))


@pytest.mark.parametrize("part", ["tests/test.sh", "environment/a", "task.toml"])
def test_a_change_to_a_task_is_a_change_to_the_run(tmp_path, part):
    (before,) = read(write_task(tmp_path))
    write_files(tmp_path, {"tests/__pycache__/a.pyc": ""})
    assert read(tmp_path) == [before]
    write_files(tmp_path, {part: "agent.timeout_sec = 5"})
    assert read(tmp_path) != [before]


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        (["a, b.png", "img/c.pdf"], ["a, b.png", "img/c.pdf"]),
        ('["img\\\\c.pdf"]', ["img/c.pdf"]),
        ("a, b.png", ["a, b.png"]),
        ("img/c.pdf; ../out.txt", ["img/c.pdf", "out.txt"]),
        ("img", ["img/c.pdf"]),
        ("img/c.pdf, gone.png", "line 1: there is no file 'gone.png'"),
        (".", "holds keys or tasks"),
    ],
)
def test_a_row_names_its_files_in_any_usual_way(tmp_path, cell, shown):
    rows = f'{json.dumps({"input": "Look.", "Files": cell})}\n{{"input": "None here."}}'
    files = {"t/a, b.png": "a", "t/img/c.pdf": "c", "out.txt": "o", "t/tasks.jsonl": rows}
    write_files(tmp_path, files)
    table = tmp_path / "t/tasks.jsonl"
    if isinstance(shown, str):
        with pytest.raises(InputError, match=shown):
            read_tasks(table, TasksConfig(file=table))
    else:
        named, plain = read_tasks(table, TasksConfig(file=table))
        assert list(named.workspace.files) == shown and not plain.workspace.paths


def test_a_column_that_only_happens_to_be_called_files_stays_text(tmp_path, caplog):
    write_files(tmp_path, {"t.csv": "input,files\nHow many?,3\n"})
    (task,) = read_tasks(tmp_path / "t.csv", TasksConfig())
    assert task.extra == {"files": "3"} and "names no file" in caplog.text
