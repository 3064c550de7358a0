"""What the contract leaves to a lower layer: grants, limits, processes and the probe."""

import asyncio
import resource
import socket
import subprocess
import sys
import textwrap
import uuid
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest

from metaopt.config import Grants, SandboxConfig
from metaopt.errors import InputError
from metaopt.sandbox import Job, Mount, Policy, Sandbox, rules, seatbelt
from metaopt.sandbox.agent import once_more_if_lost
from metaopt.sandbox.forking import Confinement
from metaopt.sandbox.landlock import Landlock

confined = pytest.mark.parametrize("isolation", ["full", "files"])


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/tasks.jsonl").write_text("answers")
    (tmp_path / "project/data.txt").write_text("data")
    return tmp_path / "project/tasks.jsonl"


@pytest.fixture
def run(tmp_path, secret):
    """Runs `body` as an entry function, or `command`, once for each input."""

    def run(body="", command=None, inputs=("",), grants=None, job=None, at_once=False, **limits):
        checkout = tmp_path / "checkout"
        checkout.mkdir(exist_ok=True)
        source = "import os, socket, subprocess, sys, time\n\ndef run(text):\n"
        source += textwrap.indent(textwrap.dedent(body) or "pass", "    ")
        (checkout / "agent.py").write_text(source)
        policy = Policy(
            "agent",
            Path(sys.executable),
            Grants(**grants or {}),
            SandboxConfig(**{"isolation": "full"} | limits),
            command,
            hidden=[secret],
            private=[secret.parent],
        )

        async def main():
            async with Sandbox(policy, tmp_path / "work") as sandbox:
                first = Job(checkout, "", 30, command, "agent:run", path=[checkout])
                jobs = [replace(first, stdin=text, **job or {}) for text in inputs]
                if at_once:
                    tries = [partial(sandbox.run, job, None) for job in jobs]
                    return await asyncio.gather(*map(once_more_if_lost, tries))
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
    assert done[:3] == ('{"got": "' + "é" * 200_000 + '"}', "noise\n", None)


def test_a_command_reads_stdin_and_has_a_scratch_folder(run):
    done = run(command="cat /dev/stdin > $TMPDIR/x && tr a-z A-Z < $HOME/x", inputs=["abc"])
    assert (done.output, done.failure) == ("ABC", None)


@confined
def test_task_files_cannot_be_read_even_under_a_grant(run, secret, isolation):
    paths = [str(secret), str(secret.with_name("data.txt"))]
    options = {"grants": {"read": [secret.parent]}, "isolation": isolation}
    tasks, data = run("return open(text).read()", inputs=paths, **options)
    assert "no grant can open it" in tasks.failure
    assert data.output == "data"


@confined
def test_a_denial_names_the_grant_that_lifts_it(run, secret, monkeypatch, isolation):
    data, home, tools = secret.with_name("data.txt"), secret.parent / "me", secret.parent / "tools"
    for file in (home / ".cache/model", tools / "tool"):
        file.parent.mkdir(parents=True)
        file.write_text("#!/bin/sh")
        file.chmod(0o755)
    monkeypatch.setenv("SEARCH_TOKEN", "value")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", str(tools), prepend=":")
    hints = {
        f"cat {data}": f'read = ["{data}"]',
        f"echo > {data}": f'write = ["{data}"]',
        f"echo > {secret.parent}/new": f'write = ["{secret.parent}"]',
        "echo > /usr/new": 'write = ["/usr"]',
        "cat ~/.cache/model": f'read = ["{home}/.cache/model"] and env = ["HOME"]',
        "tool": f'read = ["{tools}/tool"]',
        "echo ${SEARCH_TOKEN?}": 'env = ["SEARCH_TOKEN"]',
    }
    *denied, survived, typo = run(
        command="sh", inputs=[*hints, f"cat {data} || true", "cat typo"], isolation=isolation
    )
    assert [h for h, d in zip(hints.values(), denied, strict=True) if h not in d.failure] == []
    assert (survived.failure, f'read = ["{data}"]' in survived.log) == (None, True)
    assert typo.failure == "it exited with status 1"
    grants = {"env": ["SEARCH_TOKEN", "HOME"], "write": [data], "read": [home, tools / "tool"]}
    command = f"tool && cat ~/.cache/model && printf $SEARCH_TOKEN > {data}"
    assert not run(command=command, grants=grants, isolation=isolation).failure
    assert data.read_text() == "value"


def test_nothing_outside_the_scratch_folder_can_be_changed(run, secret, tmp_path):
    before = secret.stat().st_mode
    tries = ["echo x > agent.py", f"rm {secret}", f"chmod 000 {secret}", f"ln {secret} $TMPDIR/x"]
    assert all(done.failure for done in run(command="sh", inputs=tries))
    assert (secret.read_text(), secret.stat().st_mode) == ("answers", before)


# Its server's failure to bind would go unnoticed, and another job's server would answer.
SERVING = """
    address, family = {}, {}
    if os.fork() == 0:
        try:
            with socket.create_server(address, family=family) as server:
                while True: server.accept()[0].send(text.encode())
        finally: os._exit(0)
    while True:
        time.sleep(0.3)
        try: return socket.create_connection(address).recv(9).decode()
        except ConnectionRefusedError: pass
"""


@pytest.mark.parametrize(
    ("isolation", "network", "host"),
    [
        ("full", True, "127.0.0.1"),
        ("files", True, "127.0.0.1"),
        ("files", False, "::1"),
        ("off", False, "127.0.0.1"),
    ],
)
def test_jobs_never_answer_one_another_on_a_port(run, isolation, network, host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with ExitStack() as stack:
        try:
            taken = stack.enter_context(socket.create_server((host, 0), family=family))
        except OSError:
            pytest.skip("this machine has no IPv6")
        port = taken.getsockname()[1]
        if isolation == "off":  # Elsewhere, even the machine's own use of the port is no clash.
            stack.close()
        options = {"grants": {"network": network}, "isolation": isolation, "at_once": True}
        runs = run(SERVING.format((host, port), int(family)), inputs="abc", **options)
    assert [done.output for done in runs] == ["a", "b", "c"]


@confined
def test_a_granted_network_reaches_this_machine_but_not_its_unix_sockets(run, tmp_path, isolation):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX),
    ):
        tries = [f"socket.create_connection({listener.getsockname()}, 5)"]
        tries.append(f"socket.socket(socket.AF_UNIX).connect('{tmp_path}/s')")
        grants = {"network": True, "read": [tmp_path]}
        tcp, unix = run("eval(text); return 'in'", inputs=tries, grants=grants, isolation=isolation)
    assert (tcp.output, unix.output) == ("in", "")


def test_folders_are_shown_at_fixed_paths(run, tmp_path):
    for name in ("app", "tests", "layer"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    mounts = [
        Mount(tmp_path / "app", Path("/usr/src/metaopt-app"), "write"),
        Mount(tmp_path / "tests", Path("/tests")),
        Mount(tmp_path / "layer", Path("/opt/a/layer"), "private"),
    ]
    command = "for f in file /tests/file /opt/a/layer/file; do printf + >> $f; cat $f; done; pwd"
    job = {"folder": mounts[0].target, "mounts": mounts}
    assert run(command=command, job=job).output == f"app+testslayer+{mounts[0].target}\n"
    assert [(mount.source / "file").read_text() for mount in mounts] == ["app+", "tests", "layer"]
    with pytest.raises(InputError, match="landlock sandbox cannot show a folder"):
        run(command=command, job=job, isolation="files")


@confined
def test_pytest_can_run_a_temporary_file_as_graders_of_code_have_it_do(run, isolation):
    command = "echo 'def test(): pass' > $TMPDIR/test_a.py; python -m pytest -q $TMPDIR/test_a.py"
    assert "1 passed" in run(command=command, isolation=isolation).output


def test_other_processes_and_their_keys_are_out_of_sight(run, monkeypatch):
    monkeypatch.setenv("REAL_KEY", "sk-real")
    done = run(command="env; cat /proc/*/environ /proc/*/cmdline")
    assert "TMPDIR" in done.output
    assert "sk-real" not in done.output
    assert "launcher" not in done.output


def test_no_file_is_carried_between_jobs(run):
    places = "/dev/shm/x /tmp/x /var/tmp/x $TMPDIR/x"
    runs = run(command=f"for f in {places}; do echo >> $f; done; cat {places}", inputs="ab")
    assert [done.output for done in runs] == ["\n" * 4] * 2


@pytest.mark.parametrize("isolation", ["full", "files", "off"])
@pytest.mark.parametrize("ending", ["echo done", f"sleep {MARK}"], ids=["ends", "times out"])
def test_everything_that_a_job_started_dies_with_it(run, isolation, ending):
    stubborn = f"setsid sh -c 'trap \"\" TERM; (sleep {MARK} &); echo; sleep {MARK}'"
    ends = ending == "echo done"
    command = f"({stubborn} &) | head -n 1 > /dev/null; {ending}"
    done = run(command=command, job={"timeout": 60 if ends else 1}, isolation=isolation)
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


def test_a_back_end_that_its_probe_gets_through_is_refused(run, monkeypatch):
    async def confine_nothing(*_):
        return Confinement()

    monkeypatch.setattr(Landlock, "confine", confine_nothing)
    with pytest.raises(InputError, match="read a hidden file and reached a port"):
        run("return 'ran'", isolation="files")


def test_without_a_sandbox_nothing_runs_until_it_is_turned_off(run, monkeypatch):
    monkeypatch.setattr(rules, "supported", lambda: False)
    with pytest.raises(InputError, match=r'(?s)namespaces: .*landlock: .*isolation = "off"'):
        run("return 'ran'", isolation=None)
    assert run("return 'ran'", isolation="off").output == "ran"


def test_on_a_mac_nothing_of_linux_is_imported():
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["landlockpy", "pyseccomp", "inotify_simple"]))
        import metaopt.cli, metaopt.run.engine, metaopt.fitness.graders
        from metaopt.config import SandboxConfig
        from metaopt.sandbox.choice import backends
        sys.platform = "darwin"
        print(*(backend.name for backend in backends(SandboxConfig())))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.check_output(command, text=True) == "seatbelt\n"


def test_a_path_stays_text_in_a_seatbelt_profile():
    text = seatbelt.profile([Path('/a") (allow default) ("')], [Path("/é")], 8000)
    assert '(subpath "/a\\") (allow default) (\\"") (subpath "/é")' in text
    assert "localhost:8000" in text
    assert "(remote ip)" not in text
