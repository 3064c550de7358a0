"""The trust table, tried by candidates against files and listeners that the tests set up."""

import asyncio
import resource
import socket
import sys
import textwrap
import uuid
import venv
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from metaopt.config import AgentConfig, Grants, SandboxConfig
from metaopt.git import CandidateRepo
from metaopt.sandbox import Job, Policy, Sandbox
from metaopt.sandbox.agent import open_process_agent


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/tasks.jsonl").write_text("answers")
    (tmp_path / "project/data.txt").write_text("data")
    return tmp_path / "project/tasks.jsonl"


@pytest.fixture
def run(tmp_path, secret):
    """Runs `body` as an entry function, or `command`, once for each input."""

    def run(body="", command=None, inputs=("",), timeout=30, grants=None, head="", **limits):
        checkout = tmp_path / "checkout"
        checkout.mkdir(exist_ok=True)
        source = "import os, socket, subprocess, sys, time\n" + head
        source += "\ndef run(text):\n" + textwrap.indent(textwrap.dedent(body) or "pass", "    ")
        (checkout / "agent.py").write_text(source)
        policy = Policy(
            "agent",
            Path(sys.executable),
            Grants(**grants or {}),
            SandboxConfig(**limits),
            command,
            hidden=[secret],
            private=[secret.parent],
        )

        async def main():
            async with Sandbox(policy, tmp_path) as sandbox:
                entry = None if command else "agent:run"
                jobs = [Job(checkout, t, timeout, command, entry, path=[checkout]) for t in inputs]
                done = [await sandbox.run(job, None) for job in jobs]
                run.survivors = marked()
                return done

        done = asyncio.run(main())
        return done if len(inputs) > 1 else done[0]

    return run


MARK = f"{uuid.uuid4().int % 10**6 + 10**6}"  # as the length of a sleep, it names our processes


def marked():
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if MARK in " ".join(process.info["cmdline"] or [])]


def test_a_function_answers_by_its_result_and_not_its_prints(run):
    done = run("print('noise'); return {'got': text}", inputs=["é" * 200_000])
    assert done == ('{"got": "' + "é" * 200_000 + '"}', "noise\n", None)


def test_a_command_reads_stdin_and_has_a_scratch_folder(run):
    done = run(command="cat /dev/stdin > $TMPDIR/x && tr a-z A-Z < $HOME/x", inputs=["abc"])
    assert (done.output, done.failure) == ("ABC", None)


@pytest.mark.parametrize("isolation", ["full", "files"])
def test_task_files_cannot_be_read_even_under_a_grant(run, secret, isolation):
    paths = [str(secret), str(secret.with_name("data.txt"))]
    options = {"grants": {"read": [secret.parent]}, "isolation": isolation}
    tasks, data = run("return open(text).read()", inputs=paths, **options)
    assert "no grant can open it" in tasks.failure
    assert data.output == "data"


def test_a_denial_names_the_grant_that_lifts_it(run, secret, monkeypatch):
    monkeypatch.setenv("SEARCH_TOKEN", "value")
    data = secret.with_name("data.txt")
    assert f'read = ["{data}"]' in run(f"return open('{data}').read()").failure
    assert f'write = ["{data}"]' in run(f"open('{data}', 'w')").failure
    assert 'env = ["SEARCH_TOKEN"]' in run("return os.environ['SEARCH_TOKEN']").failure
    body = f"open('{data}', 'w').write(os.environ['SEARCH_TOKEN']); return 'done'"
    run(body, grants={"env": ["SEARCH_TOKEN"], "write": [data]})
    assert data.read_text() == "value"


def test_nothing_outside_the_scratch_folder_can_be_changed(run, secret, tmp_path):
    before = secret.stat().st_mode
    tries = ["echo x > agent.py", f"rm {secret}", f"chmod 000 {secret}", f"ln {secret} $TMPDIR/x"]
    assert all(done.failure for done in run(command="sh", inputs=tries))
    assert (secret.read_text(), secret.stat().st_mode) == ("answers", before)


def test_the_network_is_closed_until_granted(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        body = f"socket.create_connection({listener.getsockname()}, 5); return 'reached'"
        assert "network = true" in run(body).failure
        assert run(body, grants={"network": True}).output == "reached"
    with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX):
        assert run(f"socket.socket(socket.AF_UNIX).connect('{tmp_path}/s'); return 1").failure
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        run(f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})")
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)


def test_other_processes_and_their_keys_are_out_of_sight(run, monkeypatch):
    monkeypatch.setenv("REAL_KEY", "sk-real")
    done = run(command="env; cat /proc/*/environ /proc/*/cmdline")
    assert "TMPDIR" in done.output
    assert "sk-real" not in done.output
    assert "launcher" not in done.output


def test_no_state_is_carried_between_jobs(run):
    body = """
        import random
        seen.append(text)
        left = [name for place in ("/dev/shm", os.environ["TMPDIR"]) for name in os.listdir(place)]
        open("/dev/shm/note", "w").close()
        return [seen, left, random.random()]
    """
    first, second = (eval(done.output) for done in run(body, head="seen = []", inputs="ab"))
    assert second[:2] == [["b"], []]
    assert first[2] != second[2]


@pytest.mark.parametrize("isolation", ["full", "files", "off"])
@pytest.mark.parametrize("ending", ["echo done", f"sleep {MARK}"], ids=["ends", "times out"])
def test_everything_that_a_job_started_dies_with_it(run, isolation, ending):
    stubborn = f"setsid sh -c 'trap \"\" TERM; (sleep {MARK} &); echo; sleep {MARK}'"
    ends = ending == "echo done"
    command = f"({stubborn} &) | head -n 1 > /dev/null; {ending}"
    done = run(command=command, timeout=60 if ends else 1, isolation=isolation)
    assert done.output == "done\n" if ends else "timed out after 1 s" in done.failure
    assert not run.survivors


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("x = b'x' * 300_000_000; return 'fed'", "memory_mb"),
        (
            f"[subprocess.Popen(['sleep', '{MARK}']) for _ in range(30)]; time.sleep(20)",
            "processes",
        ),
        ("while True: print('x' * 1000)", "output_mb"),
    ],
    ids=["memory", "processes", "output"],
)
def test_limits_hold(run, body, limit):
    assert limit in run(body, memory_mb=200, processes=10, output_mb=1).failure
    assert not run.survivors


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("raise ValueError('why')", 'File "agent.py", line 4, in run'),
        ("sys.exit(0)", "sys.exit(0)"),
        ("return None", "returned None"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_a_crash_is_described(run, body, told):
    done = run(body)
    assert told in done.failure + done.log


def test_a_sandbox_starts_however_many_files_are_open(run):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1030):
            stack.enter_context(socket.socket())
        assert run("return 'ran'").output == "ran"


def test_multiprocessing_works(run):
    body = "import multiprocessing as mp\nwith mp.Pool(2) as pool: return pool.map(abs, [-1, -2])"
    assert run(body).output == "[1, 2]"


@pytest.fixture
def warm(tmp_path, secret):
    """Runs each version of an agent after a warm-up on the first, with `package` installed."""

    def warm(package, *versions):
        venv.create(tmp_path / "venv", symlinks=True)
        (next(tmp_path.glob("venv/lib/*/site-packages")) / "package.py").write_text(package)
        repo = CandidateRepo.open_for_writing(tmp_path / "git")
        trees = [repo.tree({"agent.py": repo.blob(source.encode())}) for source in versions]
        config = AgentConfig(entry="agent:run")
        policy = Policy("agent", tmp_path / "venv/bin/python", config, SandboxConfig())

        async def main():
            async with open_process_agent(config, policy, repo, trees[0], tmp_path) as agent:
                return [await agent.run(tree, "", None) for tree in trees]

        return asyncio.run(main())

    return warm


@pytest.mark.parametrize("head", ["import package\n", ""], ids=["on loading", "later"])
def test_a_preloaded_package_reads_no_more_than_a_job_could(warm, secret, head):
    package = f"try: found = open('{secret}').read()\nexcept OSError: found = 'denied'"
    source = head + "def run(text):\n    import package\n    return package.found"
    assert warm(package, source)[0].output == "denied"


def test_packages_are_imported_once_and_edits_are_never_missed(warm):
    source = "import os, package\ndef run(text): return [1, package.pid == os.getppid(), where()]\n"
    source += "def where(): return run.__code__.co_filename == __file__"
    versions = source, source.replace("[1,", "[2,"), source + "\n", source
    outputs = [done.output for done in warm("import os; pid = os.getpid()", *versions)]
    assert outputs == [f"[{number}, true, true]" for number in (1, 2, 1, 1)]
