"""Nodes that die, nodes that are not ready, and a driver that is killed."""

import itertools
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest
import ray
from sandbox.ray.nodes import HEAD, wait_until
from support import toy as toys
from support.kills import survivors
from support.provider import text_of


def at_call(count, action):
    """The toy model, which does `action` before its `count`th reply."""
    seen = itertools.count(1)

    def script(request):
        if next(seen) == count:
            action()
        return toys.model(request)

    return script


def assert_no_false_zero(toy):
    assert all(not r.crashed and (r.passed or r.answers == ["?"]) for r in toy.store().rollouts())


def test_a_node_killed_mid_run_costs_no_score_and_no_second_payment(
    cluster, toy, provider, monkeypatch
):
    node, shipped, put, killed = cluster.add_node("doomed"), [], ray.put, []
    monkeypatch.setattr(ray, "put", lambda files: shipped.append(files) or put(files))

    def script(request):
        family = [] if killed else psutil.Process(node.pid).children(recursive=True)
        with suppress(psutil.NoSuchProcess):
            if any(process.cmdline()[-1:] == ["agent.py"] for process in family):
                killed.append(node.kill())
        if not killed:
            time.sleep(0.2)  # the run must not end before that node has had a rollout
        return toys.model(request)

    provider.script = script
    toy.configure(agent={"entry": None, "command": "python -S agent.py"})
    done = toy.configure(search={"ray": HEAD, "workers": 3}).cli("run")
    assert "A Ray worker was lost" in done.stderr
    report = toy.run()
    assert (report["verdict"], report["best"]["test"]) == ("improved", 1.0)
    assert report["spent"]["calls"] == len(provider.requests)
    assert max(rollout.calls for rollout in toy.store().rollouts()) == 1
    assert_no_false_zero(toy)
    sent = Counter(file for files in shipped for file in files.items())
    assert set(sent.values()) == {1}


def test_with_its_last_node_shut_down_a_run_stops_and_can_continue(cluster, toy, provider):
    node = cluster.add_node("only")

    def shut_down():
        """As a machine does: the rollout is told to end before its worker is."""
        family = psutil.Process(node.pid).children(recursive=True)
        [*_, job] = (p for p in family if p.name() != "unshare" and "launcher" in str(p.cmdline()))
        job.terminate()
        time.sleep(0.5)
        node.kill()

    provider.script = at_call(3, shut_down)
    search = {"ray": "auto", "workers": 1, "resources": {"only": 1}, "patience": 15}
    toy.configure(search=search, budget={"edits": 0})
    assert "search.patience" in toy.cli("run", status=1).stderr
    assert len(list(toy.store().rollouts())) == 2
    report = toy.configure(search={"resources": {}, "patience": None}).run()
    assert (report["run"], report["baseline"]["val"]) == ("001", 0.25)
    assert set(Counter(map(text_of, provider.requests)).values()) == {1}
    assert_no_false_zero(toy)


def test_resources_bound_the_rollouts_in_flight_and_are_given_back(cluster, toy, provider):
    gate, overlaps = threading.Lock(), []

    def script(request):
        overlaps.append(gate.locked())
        with gate:
            time.sleep(0.15)
            return toys.model(request)

    provider.script = script
    checking = "assert os.environ['CUDA_VISIBLE_DEVICES'] == '0'"
    toys.write_files(toy.root, {"agent/agent.py": f"{toys.AGENT}\n{checking}"})
    toy.set_tasks(toys.make_tasks(1, 8, 1))
    search = {"ray": "auto", "resources": {"CPU": 0.1, "GPU": 1}}
    assert "1 at once" in toy.configure(search=search, budget={"edits": 0}).cli("run").stderr
    assert len(overlaps) >= 8
    assert not any(overlaps)
    wait_until(lambda: ray.available_resources().get("GPU") == 1)
    assert not list(cluster.folder.glob("ray/metaopt-*"))


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"node_modules/tool.js": ""}, "it lacks"),
        ({"agent.py": "import not_installed"}, "Install its packages"),
    ],
)
def test_a_node_that_lacks_what_the_agent_needs_stops_the_run_and_is_named(
    runner, toy, files, told
):
    toys.write_files(toy.root / "agent", files)
    errors = toy.configure(search=runner).cli("run", status=1).stderr
    assert told in errors
    assert "127.0.0.3" in errors


def test_a_driver_with_the_wrong_token_is_refused(cluster, toy, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    process = toy.configure(search={"ray": HEAD}).start("run")
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "same token" in errors
    assert "Traceback" not in errors


def test_a_local_cluster_has_no_key_dies_with_its_driver_and_the_run_continues(
    cluster, toy, provider, monkeypatch
):
    monkeypatch.setenv("RAY_TMPDIR", str(cluster.folder / "own"))
    reached, release = threading.Event(), threading.Event()
    provider.script = at_call(3, lambda: reached.set() or release.wait(60))
    toy.configure(search={"ray": "local", "workers": 1}, budget={"edits": 0})
    driver = toy.start("run")
    assert reached.wait(120)
    family = psutil.Process(driver.pid).children(recursive=True)
    assert "raylet" in [process.name() for process in family]
    assert not any(toys.KEY in process.environ().values() for process in family)
    # Ray's two agents first spend a minute trying to tell the head that it is dead.
    family = [process for process in family if not process.name().endswith("Agent")]
    driver.kill()
    driver.communicate()
    release.set()
    assert not survivors(family)
    report = toy.configure(search={"ray": "auto"}).run()
    assert (report["run"], report["baseline"]["val"]) == ("001", 0.25)
    assert len(provider.requests) == report["spent"]["rollouts"] + 1  # One was in flight.
