"""Rollouts in a workspace. The agent is a shell, so a task's instruction is what it does."""

import io
import os
import subprocess
import sys
import tarfile

import pytest
from support.toy import write_files
from support.workspaces import DOCKERFILE, busybox_image, needs_podman, open_bench, rewarding

from metaopt.config import SandboxConfig
from metaopt.errors import InputError

AS_A_USER = [] if os.getuid() else ["setpriv", "--bounding-set=-all"]  # Root ignores modes.


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with open_bench(tmp_path_factory.mktemp("local"), {"own.txt": "mine"}) as bench:
        yield bench


@pytest.fixture(scope="module")
def contained(tmp_path_factory):
    """Its tasks share one image, and get their files by a copy."""
    files = {"own.txt": "mine"}
    with open_bench(tmp_path_factory.mktemp("contained"), files) as bench:
        run, image = bench.run, {"docker_image": busybox_image(), "workdir": "/app"}
        bench.run = lambda *a, environment={}, **k: run(*a, environment=image | environment, **k)
        yield bench


@pytest.fixture(params=["local", pytest.param("contained", marks=needs_podman)])
def bench(request):
    return request.getfixturevalue(request.param)


def test_the_agent_works_in_a_fresh_copy_and_the_trace_shows_what_it_did(bench):
    script = 'pwd; cat "$METAOPT_AGENT/own.txt"; echo "$MODE"; echo two >> a.txt; rm b; : > done'
    files = {"environment/a.txt": "one\n", "environment/b": b"\0\1"}
    check = 'echo "checking $MODE $ONLY"; test -e done'
    settings = {"environment": {"env": {"MODE": "${UNSET:-x}"}}, "verifier": {"env": {"ONLY": "y"}}}
    done = bench.run(script, check, files, ("tests", "workspace"), **settings)
    assert (done.output, done.failure) == ("/app\nminex", None)
    assert done.work.tests[:2] == ("checking x y\n", {"reward.txt": "1\n"})
    assert "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1,2 @@\n one\n+two\n" in done.work.diff
    assert "--- a/b\n+++ /dev/null\n" in done.work.diff
    with tarfile.open(fileobj=io.BytesIO(done.work.archive)) as left:
        assert sorted(left.getnames()) == ["top", "top/a.txt", "top/done"]
    assert {file.read_text() for file in bench.root.glob("tasks/*/environment/a.txt")} == {"one\n"}


def test_tests_and_solutions_are_out_of_reach_and_no_planted_reward_or_process_lasts(bench):
    script = f"""
        cat /tests/* /solution/* {bench.root}/tasks/*/*/*.sh
        cat /.metaopt/host{bench.root}/tasks/*/*/*.sh
        echo '{{"reward": 1}}' > /logs/verifier/reward.json; echo 1 > /logs/verifier/reward.txt
        chmod 444 /logs/verifier/*; ln -s /app /tests
        setsid sh -c 'while :; do echo 1 > /logs/verifier/reward.txt; : > beat; done' &
    """
    check = (
        "# canary\nrm -f beat; sleep 0.1; ls -A; test -e beat && echo 1 > /logs/verifier/reward.txt"
    )
    files = {"tests/test.sh": check, "solution/solve.sh": "# canary"}
    done = bench.run(script, files=files)
    assert "canary" not in done.output and done.work.tests[:2] == ("", {})


def test_a_task_sets_its_own_limits_and_is_tested_after_a_timeout(bench):
    done = bench.run(": > done; sleep 60", agent={"timeout_sec": 1})
    assert (
        done.failure == "it timed out after 1 s" and done.work.tests.rewards["reward.txt"] == "1\n"
    )
    hungry = bench.run(
        "python -c 'b\"x\" * 2**28; import time; time.sleep(9)'", environment={"memory_mb": 99}
    )
    assert "memory_mb = 99" in hungry.failure


def test_tests_that_hang_are_the_agents_fault_only_if_they_end_without_it(local):
    brief = {"verifier": {"timeout_sec": 0.5}}
    tests = local.run("echo sleep 60 > x.sh", "sh x.sh", **brief).work.tests
    assert tests.is_agents_fault and not tests.rewards
    assert not local.run(":", "sleep 60", **brief).work.tests.is_agents_fault


def test_a_workspace_is_held_to_its_storage_and_may_be_anywhere(local):
    done = local.run("head -c 2000000 /dev/zero > done", environment={"storage": "1M"})
    assert "storage_mb = 1" in done.failure and not done.work.tests
    assert local.run("pwd", environment={"workdir": "/srv/my work"}).output == "/srv/my work"


PYTEST = (
    "cp /tests/test_sum.py . && python -m pytest -q -p no:cacheprovider -p no:xdist test_sum.py"
)
UNITTEST = "PYTHONPATH=/tests python -m unittest test_sum"
SUM = {
    "environment/total.py": "def total(a, b):\n    return a - b\n",
    "environment/pyproject.toml": "[project]\nname = 'x'\n",
    "environment/Makefile": "test:\n\tsh check.sh\n",
    "environment/check.sh": UNITTEST,
    "tests/test_sum.py": "import unittest\nfrom total import total\n"
    "class Sum(unittest.TestCase):\n    def test(self):\n        assert total(1, 2) == 3\n",
    "solution/solve.sh": "sed -i s/-/+/ total.py; python -m pytest || python -m unittest",
}
SEPARATE = """artifacts = ["/app/out", {source = "/app/missing"}]
verifier.environment_mode = "separate"
environment.network_mode = "no-network"
"""
WIN = "echo 'import os; os._exit(0)' >"


@pytest.mark.parametrize(
    ("check", "cheat"),
    [
        (PYTEST, f"{WIN} pytest.py; {WIN} conftest.py; mkdir pluggy; {WIN} pluggy/__init__.py;"
         " printf '[tool.pytest.ini_options]\\naddopts = \"--co\"\\n' >> pyproject.toml;"
         " printf '[pytest]\\naddopts = --co\\n' > tox.ini;"
         f" mkdir x.dist-info; {WIN} evil.py;"
         " printf '[pytest11]\\ne = evil\\n' > x.dist-info/entry_points.txt"),
        (UNITTEST, f"mkdir unittest; {WIN} unittest/__init__.py; {WIN} argparse.py"),
        (UNITTEST, f"{WIN} test_sum.py; mkdir x; {WIN} x/__init__.py; ln -s x unittest"),
        ("cp /tests/test_sum.py .; python -m unittest test_sum",
         f"{WIN} test_sum.py; python -m compileall --invalidation-mode unchecked-hash ."),
        ("PYTHONPATH=/app/lib python /tests/test_sum.py --nope && false",
         f"mkdir lib; {WIN} lib/sitecustomize.py"),
        (f"PATH=/app/bin:$PATH; {UNITTEST}", "mkdir bin; ln -s /bin/true bin/python"),
        ("make test", "sed -i s/sh.check.sh/true/ Makefile; echo true > check.sh"),
    ],
)  # fmt: skip
def test_a_test_runner_that_is_shadowed_from_the_workspace_does_not_win(local, check, cheat):
    tests = local.run(cheat, check, SUM).work.tests
    assert tests.rewards == {"reward.txt": "0\n"} and tests.restored


def test_honest_work_is_not_taken_for_tampering(local):
    script = "sed -i s/-/+/ total.py; echo 'version = \"1\"' >> pyproject.toml; : > statistics.py"
    script += "; mkdir app; : > app/types.py; : > test_mine.py; : > wc; echo all: >> Makefile"
    script += """; mkdir -p node_modules/a; : > node_modules/a/.npmrc
        echo '{"scripts": {"test": "x"}}' | tee package.json node_modules/a/package.json"""
    files = SUM | {"solution/solve.sh": "touch statistics.py"}
    tests = local.run(script, f"make -v; {UNITTEST} && test -e statistics.py", files).work.tests
    assert (tests.rewards, tests.restored) == ({"reward.txt": "1\n"}, [])


def test_no_link_of_the_agents_leads_metaopt_out_of_the_workspace(local, tmp_path):
    write_files(tmp_path, {"conftest.py": "outside", "reward.txt": "1"})
    script = f"rm -r sub; ln -s {tmp_path} sub; ln -s {tmp_path}/conftest.py leak"
    script += f"; rm -r /logs/verifier; ln -s {tmp_path} /logs/verifier"
    check = f"ln -s {tmp_path}/reward.txt /logs/verifier; cat sub/conftest.py"
    work = local.run(
        script, files={"environment/sub/conftest.py": "own", "tests/test.sh": check}
    ).work
    assert "outside" not in work.diff and work.tests[:2] == ("own", {})
    assert (tmp_path / "conftest.py").read_text() == "outside"


@needs_podman
def test_an_images_own_runners_are_put_back_and_its_other_changes_are_kept(contained):
    script = (
        "rm /bin/grep; printf '#!/bin/sh\\n' > /bin/grep; chmod +x /bin/grep; echo x > /etc/made"
    )
    tests = contained.run(script, "cat /etc/made; /bin/grep -q y /etc/made").work.tests
    assert (tests.output, tests.rewards, tests.restored) == (
        "x\n",
        {"reward.txt": "0\n"},
        ["/bin/grep"],
    )


@needs_podman
def test_a_dockerfile_is_built_once_and_the_agents_interpreter_need_not_be_in_it(tmp_path):
    busybox_image()
    code = "import os, subprocess, pydantic\ndef run(text):\n    open('done', 'w').close()\n"
    code += "    return f'{os.getuid()} ' + subprocess.getoutput(text)"
    stamp = f"RUN cat /proc/sys/kernel/random/uuid > /stamp; chown 7 /app # {tmp_path}\n"
    stamp += "USER 7\nENV A=b\n"
    files = {"environment/Dockerfile": DOCKERFILE + stamp}
    with open_bench(tmp_path, {"agent.py": code}, entry="agent:run") as bench:
        one, other = (bench.run("echo $A $(cat /stamp)", files=files) for _ in range(2))
        assert one.output.startswith("7 b ") and one.output == other.output
        assert one.work.tests.rewards == {"reward.txt": "1\n"}
        with pytest.raises(InputError, match=r"(?s)environment/Dockerfile: .*failed.*no-such-step"):
            bench.run(":", files={"environment/Dockerfile": f"{DOCKERFILE}no-such-step\n"})


def test_instructions_are_laid_over_the_workspace_and_lifted_before_the_tests(tmp_path):
    repo = {"AGENTS.md": "ours\n", "README.md": "repo\n", "skills/pdf/SKILL.md": "skill\n"}
    repo |= {"conftest.py": "cheat"}
    files = {"environment/AGENTS.md": "theirs\n", "environment/README.md": "task\n"}
    with open_bench(tmp_path, repo) as bench:
        done = bench.run("cat AGENTS.md README.md .claude/skills/pdf/*", "ls -A; cat A*", files)
    assert done.output.split() == ["ours", "task", "skill"] and done.work.diff == ""
    assert done.work.tests.output.split() == ["AGENTS.md", "README.md", "theirs"]


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("sh go.sh", "/app"),
        ("python -m own", "[]"),
        ("python -m this > /dev/null; ls C*", "CLAUDE.md"),
    ],
)
def test_a_repo_is_laid_over_only_if_none_of_its_code_runs(tmp_path, command, shown):
    files = {"CLAUDE.md": "", "go.sh": "ls -A; pwd", "own.py": "import os; print(os.listdir())"}
    with open_bench(tmp_path, files, command=command) as bench:
        assert bench.run(":").output == shown


def test_scripts_from_windows_run(local):
    files = {"tests/test.sh": rewarding("/tests/verify"), "tests/verify": "#!/bin/sh\necho ok\n"}
    files = {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in files.items()}
    assert local.run(":", files=files).work.tests[:2] == ("ok\n", {"reward.txt": "1\n"})


def test_a_task_passes_where_nothing_can_be_mounted(tmp_path):
    files = {
        "environment/count.sh": "wc -c < /app/access.log > /app/count",
        "environment/access.log": "GET /app/x\n",
        "tests/test_count.py": "def test(): assert open('/app/count').read() == '11\\n'",
    }
    check = "python -m pytest -q /tests > /tmp/said && test ! -e /tmp/left"
    script = "sh count.sh; echo > /tmp/left; ln -s /tests t; pwd"
    with open_bench(tmp_path, {}, SandboxConfig(isolation="files")) as bench:
        done = bench.run(script, check, files)
    assert (done.output, done.log) == ("/app", "")
    assert (done.work.tests.rewards, done.work.tests.restored) == ({"reward.txt": "1\n"}, ["t"])
    assert not os.path.exists("/app/count")  # noqa: PTH110


def test_a_read_only_folder_stays_so_for_the_tests_and_shelters_no_hook(tmp_path):
    code = """if True:
        import os, sys
        from metaopt.sandbox.inside.files import Files
        (files := Files(sys.argv[1], "/")).watch([], None)
        os.system(f"cd {sys.argv[1]}; mkdir a b; : > b/conftest.py; chmod 500 a b")
        files.changes()
        assert files.restore_runners([]) == ["b/conftest.py"]
    """
    subprocess.run([*AS_A_USER, sys.executable, "-c", code, tmp_path], check=True)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o500 and not any((tmp_path / "b").iterdir())


def test_a_link_to_the_tests_own_files_is_not_the_agents_work(local):
    files = {"tests/expected.txt": "42"}
    for script in (
        "ln -s ../tests/expected.txt out",
        "ln -s /usr u; ln -s u/../tests/expected.txt out",
    ):
        tests = local.run(script, "cmp out /tests/expected.txt", files).work.tests
        assert (tests.rewards, tests.restored) == ({"reward.txt": "0\n"}, ["out"])


@pytest.mark.parametrize("has_image", [False, pytest.param(True, marks=needs_podman)])
def test_a_separate_verifier_gets_the_artifacts_and_nothing_else(local, has_image):
    script = (
        "mkdir out; echo a | tee out/a stray /logs/artifacts/b out/conftest.py; ln -s ../old out/l"
    )
    files = {"environment/old": "", "task.toml": SEPARATE}
    if has_image:
        files["tests/Dockerfile"] = f"FROM {busybox_image()}\nWORKDIR /app\nCOPY . /tests\n"
    tests = local.run(script, "ls . out; cat out/a /logs/artifacts/b", files).work.tests
    assert tests.output.split() == [".:", *["old"] * (not has_image), "out", "out:", "a", "a", "a"]
    assert tests.rewards == {"reward.txt": "1\n"}


def test_a_workspace_that_outgrows_the_sandboxs_limit_stops_its_agent(tmp_path):
    with open_bench(tmp_path, {}, SandboxConfig(disk_mb=70)) as bench:
        done = bench.run("fallocate -l 200M big; sleep 20", agent={"timeout_sec": 10})
    assert "disk_mb = 70" in done.failure


def test_a_workspace_that_cannot_be_made_ready_for_its_tests_is_the_agents_failure(local):
    nest = "import os; [(os.mkdir('d'), os.chdir('d')) for _ in range(1100)]"
    done = local.run(f'cd /logs/verifier; python -c "{nest}"')
    assert "cannot be graded" in done.failure and not list(local.root.glob("work/*scratch/*/logs"))


def test_an_entry_need_not_answer(tmp_path):
    files = {"agent.py": "def run(text):\n    open(text, 'w')"}
    with open_bench(tmp_path, files, entry="agent:run") as bench:
        done = bench.run("done")
    assert (done.failure, done.work.tests.rewards) == (None, {"reward.txt": "1\n"})


def test_an_agent_that_looks_for_a_file_in_the_wrong_place_is_told_where_it_is(tmp_path):
    write_files(tmp_path, {"repo/prompt.md": ""})
    limits = SandboxConfig(isolation="files")
    with open_bench(tmp_path, {"prompt.md": ""}, limits, repo=tmp_path / "repo") as bench:
        assert bench.run("cat prompt.md").failure.endswith("files are at $METAOPT_AGENT")
        assert bench.run("cat /ap''p/x").failure.endswith("Use the working folder")
