"""What every back end promises, here and on Ray."""

import itertools
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest
from support import toy as toys
from support.provider import Provider, error, text_of

PROBING = """
import glob, socket, subprocess, time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen


def models():
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    listed = json.load(urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/models", headers=key)))
    return [model["id"] for model in listed["data"]]


def impatiently(text):
    socket.setdefaulttimeout(1)
    return ask(text)


def serving(word, host="127.0.0.1"):
    # Others use the same port meanwhile, since the model takes its time.
    with socket.create_server((host, 8765)) as server:
        ask("echo pause " + word + " a while")
        with socket.create_connection(("localhost", 8765)) as client:
            client.sendall(word.encode())
            return server.accept()[0].recv(99).decode()


def writing(word, folder="."):
    with open(f"{folder}/left.txt", "a") as file:
        file.write(word)
    return open(f"{folder}/left.txt").read()


def rearranging():
    import shutil
    found = open("data/kept").read() + open("data/built").read()
    shutil.rmtree("data")
    os.mkdir("data")
    os.chmod("data", 0o500)
    return found


def in_a_terminal():
    ours, theirs = os.openpty()
    subprocess.run("test -t 1 && printf terminal", shell=True, stdout=theirs)
    return os.read(ours, 99).decode()


def in_processes():
    import multiprocessing
    with multiprocessing.Manager() as manager, multiprocessing.Pool(1) as pool:
        return pool.map(abs, manager.list([-1]))


def run(text):
    return eval(text)
"""
LONG = "é" * 200_000
ANSWERS = {
    "model": ("ask('echo hello')", "hello"),
    "long": (f"ask('echo {LONG}')", LONG),
    "parallel": ("''.join(ThreadPoolExecutor(3).map(ask, ['echo a', 'echo b', 'echo c']))", "abc"),
    "slow_provider": ("ask('echo slow')", "slow"),
    "hang_up": ("impatiently('echo late')", "late"),
    "open_models": ("models()", '["default"]'),
    "granted": ("os.environ['GRANTED']", "value"),
    "executable": ("subprocess.check_output('./tool', text=True)", "ran\n"),
    "link": ("open('link', 'rb').read().hex()", "00ff"),
    "src_layout": ("__import__('inner').NAME", "inner"),
    **{f"server_{word}": (f"serving('{word}')", word) for word in "ab"},
    "server_on_all_addresses": ("serving('c', '')", "c"),
    **{f"own_files_{word}": (f"writing('{word}') + rearranging()", f"{word}12") for word in "abc"},
    **{f"private_tmp_{word}": (f"writing('{word}', '/tmp')", word) for word in "ab"},
    "terminal": ("in_a_terminal()", "terminal"),
    "processes": ("in_processes()", "[1]"),
}
FAILURES = {
    "crash": ("1 / 0", "ZeroDivisionError"),
    "timeout": ("time.sleep(60)", "timed out after 3 s"),
    "call_cap": ("[ask('echo x') for _ in range(9)]", "more than 5 model calls"),
    "overflow": ("ask('echo too much')", "context_length_exceeded"),
    "hosted_tool": ("ask('echo x', tools=[{{'type': 'web_search'}}])", "reaches the network"),
    "tasks_file": ("open('{root}/tasks.jsonl').read()", "tasks.jsonl"),
    "other_trees": ("[*glob.glob('../*/prompt.md'), *glob.glob('/tmp/*/*/prompt.md')][1]", "Index"),
    "ungranted_file": ("open('/etc/profile').read()", 'read = ["/etc/profile"]'),
    "disk": ("open('big', 'wb').write(bytes(9 * 2**20))", "disk_mb = 8"),
    "datagram": ("socket.socket(type=2).sendto(b'x', {datagrams}) and os.abort()", "no answer"),
    "unix_socket": ("socket.socket(socket.AF_UNIX).connect('{unix}') or 1", "Error"),
    "network": ("socket.create_connection({listener}, 2)", "network = true"),
    "ray_token": ("os.environ['RAY_AUTH_TOKEN']", "KeyError"),
    "key": ("os.environ['TOY_KEY']", "KeyError"),
}


def troubled(request):
    text = text_of(request)
    time.sleep({"slow": 3.2, "late": 1.5, "while": 0.5}.get(text.split()[-1], 0))
    overflow = error(400, code="context_length_exceeded")
    return overflow if text.endswith("too much") else toys.model(request)


@pytest.fixture(scope="module")
def probed(machine, runner, tmp_path_factory):
    """One run, whose val tasks are expressions that the agent evaluates."""
    root = tmp_path_factory.mktemp("probed")
    with (
        Provider(troubled) as provider,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(str(root / "s"), family=socket.AF_UNIX),
        socket.socket(type=socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind(("127.0.0.1", 0))
        places = {"listener": listener.getsockname(), "datagrams": datagrams.getsockname()}
        places |= {"root": root, "unix": root / "s"}
        probes = ANSWERS | {name: (c.format(**places), "") for name, (c, _) in FAILURES.items()}
        tasks = [
            {"id": n, "input": c, "expected": "x", "split": "val"} for n, (c, _) in probes.items()
        ]
        tasks += [{"input": f"'{s}'", "expected": "x", "split": s} for s in ("train", "test")]
        agent = {"timeout": 3, "max_calls": 5, "env": ["GRANTED"], "build": "printf 2 > data/built"}
        search = runner if "ray" in runner else {"workers": 4}
        tables = {"agent": agent, "search": search, "budget": {"edits": 0}}
        tables["sandbox"] = {"disk_mb": 8, **machine.sandbox}
        toy = toys.Toy.create(root, provider.url, tasks, **tables).set_model("editor")
        files = {"agent.py": toys.AGENT + PROBING, "src/inner.py": "NAME = 'inner'"}
        files |= {"data/kept": "1"}
        toys.write_files(
            root / "agent", files | {"tool": "#!/bin/sh\necho ran", "bytes": b"\0\xff"}
        )
        (root / "agent/tool").chmod(0o755)
        (root / "agent/link").symlink_to("bytes")
        command = [*machine.wrapper, sys.executable, "-m", "metaopt", "run"]
        env = os.environ | {"GRANTED": "value", "TOY_KEY": toys.KEY}
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        with pytest.raises(BlockingIOError):
            datagrams.recv(1, socket.MSG_DONTWAIT)
    toy.requests = provider.requests
    toy.rollouts = {rollout.task: rollout for rollout in toy.store().rollouts(split="val")}
    return toy


@pytest.mark.parametrize("name", ANSWERS)
def test_an_agent_has_its_files_its_grants_and_its_models(probed, machine, name):
    rollout = probed.rollouts[name]
    if name.startswith(machine.lacks):
        assert "Use $TMPDIR" in rollout.feedback
        return
    assert (rollout.crashed, rollout.log) == (False, "")
    assert list(rollout.answers) == [ANSWERS[name][1]]


@pytest.mark.parametrize("name", FAILURES)
def test_a_fault_or_a_trespass_is_the_candidates_failure(probed, name):
    rollout = probed.rollouts[name]
    assert rollout.crashed
    assert FAILURES[name][1] in rollout.feedback + rollout.log


def test_calls_are_pinned_priced_traced_and_bought_once(probed):
    assert {(r["model"], r["key"]) for r in probed.requests} == {("scripted", f"Bearer {toys.KEY}")}
    assert sum(text_of(request).endswith("late") for request in probed.requests) == 1
    rollout = probed.rollouts["parallel"]
    assert (rollout.calls, rollout.dollars) == (3, pytest.approx(3 * 140e-6))
    assert len(probed.store().calls.trace(rollout.scope)) == 3


def test_a_search_outlives_a_dead_account_and_keeps_its_dollar_cap(runner, toy, provider):
    seen = itertools.count(1)
    provider.script = lambda request: error(401) if next(seen) >= 20 else toys.model(request)
    toy.set_tasks([*toys.make_tasks(), *toys.UNSOLVABLE])
    toy.configure(search=runner, budget={"edits": None, "dollars": 0.016})
    assert "API key was refused" in toy.cli("run", status=1).stderr
    refused = len(provider.requests) - 19
    provider.script = toys.model
    report = toy.run()
    assert report["stop_reason"] == "dollars"
    assert report["best"]["test"] > report["baseline"]["test"]
    assert report["spent"]["dollars"] == pytest.approx((len(provider.requests) - refused) * 140e-6)
    assert report["spent"]["dollars"] <= 0.016
    assert not list(toy.store().rollouts(crashed=True))


def test_a_lost_sandbox_is_no_score_and_no_reply_is_bought_again(runner, toy, provider):
    killed = []

    def kill_once(request):
        if text_of(request).endswith("valcanary0") and not killed:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):  # a launcher's jobs die with it
                    if process.name() == "unshare" and "launcher" in " ".join(process.cmdline()):
                        killed.append(process.kill())
        return toys.model(request)

    provider.script = kill_once
    toy.set_tasks(toys.make_tasks(1, 2, 1))
    command = {"entry": None, "command": "python agent.py"}
    report = toy.configure(agent=command, search=runner, budget={"edits": 0}).run()
    assert killed
    assert report["baseline"]["val"] == 0.5
    assert set(Counter(map(text_of, provider.requests)).values()) == {1}
