"""A user's own Fitness: named in the config, installed, or given to `optimize`."""

import asyncio
import json
import shutil
import sys

import pytest
from support.toy import write_files

import metaopt
from metaopt.run.project import load_project

SOURCE = """\
import metaopt
from letters import fold


class Same(metaopt.Fitness):
    class Options(metaopt.Fitness.Options):
        strict: bool = True

    async def grade(self, case):
        same = fold(case.answer) == fold(case.task.expected) or not self.options.strict
        return metaopt.Grade(same, float(same), "Compared.", {"same": same})


class Keyed(Same):
    private_models = ["judge"]

    def __init__(self):
        super().__init__()

    def private_paths(self):
        return [self.root / "keys"]

    def check_task(self, task):
        if self.options.strict:
            task.extra["key"]


class Lone(Same):
    private_models = "judge"

    def private_paths(self):
        return "keys"


class Unfinished(metaopt.Fitness):
    pass


class Stranger:
    pass
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def toy(toy):
    write_files(toy.root, {"mine.py": SOURCE, "letters.py": "fold = str.strip\n"})
    return toy.configure(fitness={"kind": "mine:Same"})


def test_a_class_beside_the_config_guides_a_run_that_outlives_it(toy):
    report = toy.run()
    assert report["verdict"] == "improved"
    (toy.root / "mine.py").unlink()
    shutil.rmtree(toy.root / "analysis")
    sys.modules.pop("mine")
    run = metaopt.open_run(toy.root)
    assert run.report()["gain"] == report["gain"]
    assert run.review().is_file()
    run.export(dir=toy.root / "out")
    assert "shout" in (toy.root / "out/prompt.md").read_text()


def test_its_files_are_hidden_from_candidates(toy):
    agent = f"def run(text):\n    return open({str(toy.root / 'letters.py')!r}).read()\n"
    write_files(toy.root, {"agent/agent.py": agent})
    assert "letters.py" in toy.cli("check", status=1).output
    toy.configure(agent={"repo": ".", "entry": "lister:run"}, budget={"edits": 0})
    write_files(toy.root, {"lister.py": "def run(text):\n    return text\n"})
    toy.run()
    assert not {"mine.py", "letters.py"} & set(metaopt.open_run(toy.root).files())


def test_a_changed_file_is_a_changed_fitness_and_is_read_afresh(toy):
    before = load_project(toy.file).identity()["fitness"]
    assert load_project(toy.file).identity()["fitness"] == before
    write_files(toy.root, {"letters.py": "fold = str.lower\n"})
    assert load_project(toy.file).identity()["fitness"] != before
    assert sys.modules["mine"].fold is str.lower


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "absent:Same"}, "there is no module 'absent'"),
        ({"kind": "mine:Absent"}, "mine.py has no class 'Absent'"),
        ({"kind": "mine:Stranger"}, "not a subclass of metaopt.Fitness"),
        ({"kind": "mine:Unfinished"}, "must define `grade`"),
        ({"kind": "broken:Same"}, "No module named 'absent'"),
        ({"kind": "mine:"}, 'should look like "module:Class"'),
        ({"kind": "mine:Keyed"}, "KeyError: 'key'"),
        ({"kind": "mine"}, "there is no 'mine'"),
        ({"strct": False}, "fitness.strct: unknown key. Did you mean `strict`?"),
        ({"strict": "no"}, "fitness.strict: should be a valid boolean"),
    ],
)
def test_a_class_that_cannot_be_used_is_explained(toy, keys, message):
    write_files(toy.root, {"broken.py": "import absent\n"})
    assert message in toy.configure(fitness=keys).cli("check", status=1).output


@pytest.mark.parametrize("kind", ["mine:Keyed", "mine:Lone"])
def test_the_optional_members_count_however_they_are_given(toy, kind):
    write_files(toy.root, {"keys/a.txt": "one"})
    toy.set_model("judge").configure(fitness={"kind": kind, "strict": False})
    project = load_project(toy.file)
    assert project.agent_models == {"default"}
    assert toy.root / "keys" in project.private_files()
    before = project.identity()
    write_files(toy.root, {"keys/a.txt": "two"})
    assert load_project(toy.file).identity() != before


def test_an_installed_package_adds_a_kind_by_an_entry_point(toy, tmp_path):
    site = tmp_path / "site"
    files = {
        "plug/__init__.py": "",
        "plug/kinds.py": SOURCE.replace("from letters", "from plug.letters"),
        "plug/letters.py": "fold = str.strip\n",
        "plug-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: plug\nVersion: 1.0\n",
        "plug-1.0.dist-info/entry_points.txt": "[metaopt.fitness]\nsame = plug.kinds:Same\n",
    }
    write_files(site, files)
    sys.path.append(str(site))
    toy.configure(fitness={"kind": "same", "strict": False})
    rollouts = json.loads(toy.cli("check", "--json").stdout)["rollouts"]
    assert [rollout["passed"] for rollout in rollouts] == [True] * 4
    hidden = load_project(toy.file).private_files()
    assert {site / "plug/kinds.py", site / "plug/letters.py"} <= set(hidden)


class Returns(metaopt.Fitness):
    def __init__(self, result):
        self.result = result

    def grade(self, case):
        if isinstance(self.result, BaseException):
            raise self.result
        return self.result


def optimize(folder, **arguments):
    usual = {
        "files": {"a.txt": "1"},
        "train": ["a", "b"],
        "val": ["c", "d"],
        "test": ["e", "f"],
        "agent": lambda files, text: files["a.txt"],
        "fitness": Returns(True),
        "editor": lambda files, brief: {"a.txt": "2"},
        "budget": {"edits": 1},
        "directory": folder,
    }
    return metaopt.optimize(**usual | arguments)


def test_an_instance_may_return_any_grade_and_a_changed_one_inherits_no_scores(tmp_path):
    results = [True, 0.5, (1, "Good."), {"score": 0.25, "passed": True}, metaopt.Grade(False, 0.0)]
    runs = [optimize(tmp_path, fitness=Returns(result)).run for result in results]
    scores = [run.eval("baseline") for run in runs]
    assert [(scored["pass_rate"], scored["mean_score"]) for scored in scores] == [
        (1, 1),
        (0, 0.5),
        (1, 1),
        (1, 0.25),
        (0, 0),
    ]
    assert optimize(tmp_path, fitness=Returns(results[-1])).path == runs[-1].path


@pytest.mark.parametrize(
    "result", [KeyError("x"), SystemExit(), "yes", metaopt.Grade(True, 1.0, "", {"a": {1}})]
)
def test_a_fitness_that_always_breaks_gives_no_scores(tmp_path, result):
    with pytest.raises(metaopt.MetaoptError, match="The grader keeps failing"):
        optimize(tmp_path, fitness=Returns(result))


class Picky(metaopt.Fitness):
    timeout = 0.05

    async def grade(self, case):
        if case.answer == "3":
            await asyncio.Event().wait()
        return {"1": False}[case.answer]


@pytest.mark.parametrize("answer", ["2", "3"])
def test_an_exception_or_a_hang_on_a_mutant_does_not_stop_the_run(tmp_path, answer):
    result = optimize(
        tmp_path,
        fitness=Picky(),
        editor=lambda files, brief: {"a.txt": answer},
        search={"strategy": "published"},
    )
    assert result.files == {"a.txt": "1"}
    assert result.run.show(1)["outcome"] == "incomplete"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fitness", Returns),
        ("fitness", 3),
        ("agent", "python agent.py"),
        ("editor", "claude"),
        ("models", "gpt"),
        ("budget", 10),
        ("search", [("workers", 1)]),
        ("sandbox", False),
        ("files", {"a.txt": 1}),
        ("train", 5),
        ("val", [1]),
        ("repeatable", "no"),
        ("new", "no"),
        ("rollout_cost", "1"),
        ("edit_cost", -1),
        ("directory", None),
        ("config", {"budget": {}}),
    ],
)
def test_optimize_refuses_by_name_what_it_cannot_use(tmp_path, name, value):
    with pytest.raises(metaopt.MetaoptError, match=f"^{name}: "):
        optimize(tmp_path, **{name: value})
