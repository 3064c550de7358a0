"""Each feature from Python gives what its command does."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support.toy import KEY, write_files

import metaopt


def printed(project, *args):
    return json.loads(project.cli(*args, "--json").stdout)


def test_a_run_reads_as_its_commands_print_it(forge):
    first = forge.edit({"prompt.md": "one\n"}, "Shorten", val=0.3)
    forge.edit({"prompt.md": "no\n"}, "Spoil", outcome="rejected")
    forge.edit({"new.md": "new\n"}, "Add")
    forge.finish()
    run = metaopt.open_run(forge.root, 1)
    assert run.status() == printed(forge, "status")
    assert run.report() == printed(forge, "report")
    assert run.log(all=True) == printed(forge, "log", "--all") != run.log()
    assert run.show(2) == printed(forge, "show", "2")
    assert [file["path"] for file in run.diff(since="parent")["files"]] == ["new.md"]
    assert run.diff(1)["to"] == first.id
    assert (run.files()["prompt.md"], run.files("baseline")["prompt.md"]) == ("one\n", "one\ntwo\n")
    assert "Shorten" in run.review().read_text()
    assert metaopt.compare_runs(forge.root) == printed(forge, "runs")
    (done,) = run.export(1, dir=str(forge.root / "out"))
    assert (done["id"], (forge.root / "out/prompt.md").read_text()) == (first.id, "one\n")
    assert run.gc(dry_run=True)["run"] == run.name == "001"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda run: run.export(),
        lambda run: run.export(top=0, dir=run.path / "out"),
        lambda run: run.export(0, dir=run.path / "out"),
        lambda run: run.eval(split="dev"),
        lambda run: run.show("nothing"),
    ],
)
def test_a_misuse_is_an_error_meant_for_the_user(forge, misuse):
    with pytest.raises(metaopt.MetaoptError):
        misuse(metaopt.open_run(forge.root))


def test_reading_a_run_loads_none_of_the_engine(forge):
    source = "import sys, metaopt; metaopt.open_run().report(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", source], cwd=forge.root, text=True)
    assert not {"pydantic", "numpy", "openai"} & set(loaded.split())


def test_a_run_with_callables_is_scored_and_trimmed_with_them(tmp_path):
    def editor(files, brief):
        return {**files, f"knows {brief.failures[0].task.input[-1]}": "yes"}

    result = metaopt.optimize(
        files={"knows 0": "yes"},
        tasks=[f"{n} {n % 3}" for n in range(60)],
        agent=lambda files, text: f"knows {text[-1]}" in files,
        fitness=lambda task, answer: answer == "true",
        editor=editor,
        repeatable=True,
        search={"strategy": "published", "workers": 1, "iterations": 1},
        directory=tmp_path,
    )
    run = result.run
    assert run.eval()["pass_rate"] == result.report["best"]["val"] == 1
    assert run.prune()["removed"] == []
    less = run.eval(drop="best")
    assert len(less["dropped"]["removed"]) == 1
    assert less["baseline"]["pass_rate"] < less["pass_rate"] < 1
    assert metaopt.open_run(tmp_path).report()["verdict"] == "improved"


def test_a_project_is_written_and_checked(toy, tmp_path, monkeypatch):
    write_files(tmp_path / "repo", {"bot.py": "def answer(question):\n    return str(question)\n"})
    written = metaopt.init(str(tmp_path / "night"), repo=str(tmp_path / "repo"))
    assert written["files"] == ["metaopt.toml", "notes.md"]
    assert "bot:answer" in (tmp_path / "night/metaopt.toml").read_text()
    monkeypatch.setenv("TOY_KEY", KEY)
    assert len(metaopt.check(toy.root, rollouts=2)["rollouts"]) == 2


def optimize_on(folder, fitness=lambda task, answer: True, **tasks):
    same = {"agent": lambda files, text: text, "editor": lambda files, brief: files}
    return metaopt.optimize(
        files={"a": ""}, fitness=fitness, budget={"edits": 0}, directory=folder, **same, **tasks
    )


def test_a_path_is_read_as_a_task_file_and_not_as_its_letters(tmp_path):
    write_files(tmp_path, {"tasks.csv": "input\none\ntwo\nthree\n"})
    report = optimize_on(tmp_path, tasks=str(tmp_path / "tasks.csv")).report
    assert report["tasks"] == {"train": 1, "val": 1, "test": 1}


@pytest.mark.parametrize(
    "tasks",
    [
        {"tasks": {"input": ["a"], "expected": ["b"], "id": ["c"]}},
        {"tasks": ["a", "b", "c"], "test": ["d"]},
        {"test": ["d"]},
    ],
)
def test_tasks_that_would_be_misread_or_ignored_are_refused(tmp_path, tasks):
    with pytest.raises(metaopt.MetaoptError, match=r"list of rows|Give either"):
        optimize_on(tmp_path, **tasks)


def test_a_grade_may_hold_numpy_values(tmp_path):
    result = optimize_on(tmp_path, lambda *_: (np.bool_(True), "Fine."), tasks=["a", "b", "c"])
    assert result.report["baseline"]["val"] == 1
