"""A candidate's checkout, its build, and the template that its rollouts may be forked from."""

import asyncio
import json
import os
import random
import subprocess
import venv

import pytest
from support.toy import write_files

from metaopt.config import AgentConfig, SandboxConfig
from metaopt.errors import InputError
from metaopt.git import CandidateRepo
from metaopt.sandbox import Policy
from metaopt.sandbox.agent import open_process_agent
from metaopt.sandbox.checkouts import Checkouts
from metaopt.sandbox.copies import Copies
from metaopt.sandbox.listing import Watcher, remove

# Each notes the process that imported it, and does what a real package does on import.
PACKAGES = {
    "plain": "value = 1",
    "settings": "value = os.environ.get('MODE')",
    "sets": "value = os.environ.setdefault('MODE', 'theirs')",
    "log": "file = open(os.devnull, 'w'); value = 1",
    "thread": "import threading, time; threading.Thread(target=time.sleep, args=[9], daemon=True)"
    ".start(); value = 1",
    "cache": "open(os.path.expanduser('~/cache'), 'w').close(); value = 1",
    "config": "value = open('config.txt').read()",
    "database": "import sqlite3; value = sqlite3.__name__",
    "seeds": "import random; random.seed(1); value = 1",
    "draws": "import random; generator = random.Random()",
    "native": "import ctypes; value = ctypes.CDLL(None).open(os.environ['FILE'].encode(), 0) >= 0",
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("venv"), symlinks=True)
    files = {f"{name}.py": f"import os\npid = os.getpid()\n{c}" for name, c in PACKAGES.items()}
    write_files(next(folder.glob("lib/*/site-packages")), files)
    return folder / "bin/python"


@pytest.fixture
def run(tmp_path, python):
    """Runs each version once. The first is the baseline."""

    def run(*versions, isolation="full", **settings):
        repo = CandidateRepo.open_for_writing(tmp_path / "git")
        trees = [repo.tree({p: repo.blob(c.encode()) for p, c in v.items()}) for v in versions]
        config = AgentConfig(**{"entry": None if "command" in settings else "agent:run"} | settings)
        policy = Policy("agent", python, config, SandboxConfig(isolation=isolation))

        async def main():
            async with open_process_agent(config, policy, repo, trees[0], tmp_path / "w") as agent:
                return [await agent.run(tree, "", None) for tree in trees]

        return asyncio.run(main())

    return run


def agent(head, package, value="", **files):
    """Answers with a value, and with whether the package was imported before the rollout."""
    answer = f"[{value or package + '.value'}, {package}.pid != os.getpid()]"
    return {"agent.py": f"import os, sys\n{head}\ndef run(text): return {answer}", **files}


def answers(runs):
    return [json.loads(done.output or json.dumps(done.log)) for done in runs]


def under_plain_python(python, folder, files):
    write_files(folder := folder / "plain", files)
    command = [python, "-Bc", "import agent, json; print(json.dumps(agent.run('')[0]))"]
    return json.loads(subprocess.check_output(command, cwd=folder, env={"HOME": str(folder)}))


CASES = {
    "a variable": (agent("os.environ['MODE'] = 'own'\nimport settings", "settings"), True),
    "a variable that grows": (
        agent(
            "os.environ['MODE'] = os.environ.get('MODE', '') + 'x'\nimport settings",
            "settings",
            "settings.value + os.environ['MODE']",
        ),
        True,
    ),
    "a variable set later": (agent("import settings\nos.environ['MODE'] = 'x'", "settings"), True),
    "a variable that the package sets": (
        agent("early = os.environ.get('MODE')\nimport sets", "sets", "early"),
        False,
    ),
    "a replaced module": (
        agent("import json\nsys.modules['sqlite3'] = json\nimport database", "database"),
        False,
    ),
    "an open file": (agent("import log", "log", "log.file.write('x')"), False),
    "a thread": (agent("import thread", "thread", "thread.threading.active_count()"), False),
    "a written file": (
        agent("import cache", "cache", "'cache' in os.listdir(os.environ['HOME'])"),
        False,
    ),
    "a file of the checkout": (agent("import config", "config", **{"config.txt": "own"}), False),
    "a seed": (agent("import seeds", "seeds", "seeds.random.random()"), False),
    "a shadowed module": (
        agent("import plain, select", "plain", "select.own", **{"select.py": "own = 2"}),
        False,
    ),
    "the importer": (
        agent(
            "import plain",
            "plain",
            "[*map(str, sys.meta_path)][:2] + [len(sys.path_hooks), str(type(__loader__))]",
        ),
        True,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_entry_answers_as_under_plain_python(run, python, tmp_path, case):
    files, is_preloaded = CASES[case]
    assert answers(run(files)) == [[under_plain_python(python, tmp_path, files), is_preloaded]]


@pytest.mark.parametrize("isolation", ["full", "files"])
def test_each_edit_is_forked_only_while_that_changes_nothing(run, isolation):
    def version(mode, head="", **files):
        setting = f"{head}\nos.environ['MODE'] = open('mode').read()\nimport settings"
        return agent(setting, "settings", mode=mode, **files)

    edits = {
        "a": version("a", prompt="1"),
        "another prompt": version("a", prompt="2"),
        "more of the standard library": version("a", "import csv"),
        "another setting": version("b", prompt="1"),
        "another package first": version("a", "import plain"),
        "its own package": version(
            "a", **{"settings.py": "import os; value, pid = 0, os.getpid()"}
        ),
    }
    assert answers(run(*edits.values(), isolation=isolation)) == [
        *[["a", True]] * 3,
        *(["b", False], ["a", False], [0, False]),
    ]


@pytest.mark.parametrize(
    "drawn",
    [
        agent("os.environ['MODE'] = os.urandom(4).hex()\nimport settings", "settings"),
        agent("import draws", "draws", "draws.generator.random()"),
    ],
    ids=["by the agent", "by a package"],
)
def test_a_value_that_differs_between_rollouts_is_never_preloaded(run, drawn):
    first, second = answers(run(drawn, drawn))
    assert first[0] != second[0]


@pytest.mark.parametrize("isolation", ["full", "files"])
def test_preloaded_native_code_is_confined(run, tmp_path, isolation):
    (file := tmp_path / "hidden").touch()
    files = agent(f"os.environ['FILE'] = '{file}'\nimport native", "native")
    assert answers(run(files, isolation=isolation)) == [[False, True]]


def test_an_edit_that_spoils_the_watching_is_only_started_afresh(run):
    quits = {"agent.py": "import os\nos._exit(0)"}
    assert [done.output for done in run(agent("import plain", "plain"), quits)] == ["[1, true]", ""]


def test_forks_share_no_state_and_miss_no_edit(run):
    source = "import random\nseen = []\ndef run(text):\n    import plain\n    seen.append(1)\n"
    source += "    return [seen, plain.pid != plain.os.getpid(), random.random()]"
    runs = answers(run(*({"agent.py": source.replace("(1)", f"({n})")} for n in (1, 2, 1))))
    assert [answer[:2] for answer in runs] == [[[1], True], [[2], True], [[1], True]]
    assert len({answer[2] for answer in runs}) == 3


@pytest.mark.parametrize("isolation", ["full", "files"])
def test_a_build_runs_once_for_the_same_inputs(run, tmp_path, isolation):
    (count := tmp_path / "count").touch()
    build = f"echo >> {count}; sh make.sh && echo $PWD/out > where"
    files = {"make.sh": "tr a-z A-Z < source > out", "source": "a", "prompt": "1"}
    edits = [{}, {"prompt": "2"}, {"source": "b"}, {"make.sh": "echo no rule >&2; exit 2"}, {}]
    options = {"command": "cat $(cat where) prompt; rm out", "build": build, "write": [count]}
    runs = run(*(files | edit for edit in edits), isolation=isolation, **options)
    assert [done.output for done in runs] == ["A1", "A2", "B1", "", "A1"]
    assert runs[3].failure == "its build failed: it exited with status 2\nno rule"
    assert count.read_text() == "\n" * 3


def test_a_build_is_confined_and_the_baselines_must_succeed(run, tmp_path):
    with pytest.raises(InputError, match=r"(?s)agent\.build: .*write = "):
        run({"a": ""}, command="true", build=f"touch {tmp_path}/outside")


def test_a_build_may_replace_packages_and_a_grant_shows_what_git_ignores(run, tmp_path):
    repo = tmp_path / "repo"
    write_files(repo, {"node_modules/old/index.js": "old", "data/index/rows": "rows"})
    build = "ls node_modules > had; rm -r node_modules/*; echo new > node_modules/new"
    command = "cat had node_modules/* data/index/rows"
    (done,) = run({"a": ""}, repo=repo, read=[repo / "data/index"], build=build, command=command)
    assert done.output == "old\nnew\nrows"
    assert [path.name for path in (repo / "node_modules").iterdir()] == ["old"]


def test_a_node_agent_can_keep_a_cache_among_its_packages(run, tmp_path):
    write_files(repo := tmp_path / "repo", {"node_modules/a/b": "b", "node_modules/.cache/c": "c"})
    command = "cd node_modules; mkdir -p .cache; printf + >> .cache/c; ls; cat .cache/c"
    runs = run({"a": ""}, {"a": "edit"}, repo=repo, command=command)
    assert [done.output for done in runs] == ["a\n+", "a\n+"]


def test_an_edit_is_never_written_through_a_link_into_the_users_repo(run, tmp_path):
    write_files(repo := tmp_path / "repo", {"data/index/rows": "rows"})
    versions = [{"a": "", **edit} for edit in ({}, {"data/index/rows": "edit"}, {"data": "x"}, {})]
    command = "cat data/index/rows || cat data"
    runs = run(*versions, repo=repo, read=[repo / "data/index"], command=command)
    assert [done.output for done in runs] == ["rows", "edit", "x", "rows"]
    assert (repo / "data/index/rows").read_text() == "rows"


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_copy_is_the_same_as_its_checkout_whatever_the_last_job_did(tmp_path, is_watched):
    def contents(folder):
        paths = {path.relative_to(folder): path for path in folder.rglob("*")}
        return {n: (p.lstat().st_mode, p.is_file() and p.read_bytes()) for n, p in paths.items()}

    def overwrite_unseen(path):
        before = path.stat()
        path.write_bytes(b"?" * before.st_size)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    acts = [
        remove,
        lambda path: path.chmod(0o500),
        lambda path: path.rename(path.with_name(f"moved{draw.random()}")),
        lambda path: (remove(path), write_files(path, {"new/inner": "x"})),
        lambda path: (remove(path), path.symlink_to(tmp_path / "outside")),
        lambda path: path.is_file() and overwrite_unseen(path),
    ]
    write_files(tmp_path, {"outside/kept": ""})
    draw, watcher = random.Random(0), Watcher()
    if not is_watched:
        watcher.watch = lambda *_: False
    repo = CandidateRepo.open_for_writing(tmp_path / "git")
    versions = [{"a": "1", "d/b": "2", "d/e/c": "3"}, {"a": "4", "d/b": "2", "d/e": "5"}]
    trees = [repo.tree({p: repo.blob(c.encode()) for p, c in v.items()}) for v in versions]
    checkouts, copies = Checkouts(repo, tmp_path, {}, watcher), Copies(tmp_path, watcher)
    for _ in range(60):
        with checkouts.of(draw.choice(trees)) as checkout, copies.of(checkout) as copy:
            root = copy.listing.root
            assert contents(root) == contents(checkout.folder)
            draw.choice(acts)(draw.choice(sorted(root.rglob("*"))))
    watcher.close()
    assert (tmp_path / "outside/kept").exists()
