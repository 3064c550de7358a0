"""Choosing a runner, and the way in to the tests that need a cluster."""

import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from sandbox.ray.nodes import in_own_network

import metaopt
from metaopt.errors import InputError

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")


@needs_ray
def test_on_a_real_cluster(tmp_path):
    if not shutil.which("unshare") or subprocess.run(in_own_network("true")).returncode:
        pytest.skip("a network namespace cannot be made here")
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}"]
    tests = [Path(__file__).parent, Path(__file__).parents[1] / "test_contract.py"]
    command = in_own_network(sys.executable, "-m", "pytest", *options, *tests)
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_default_runner_never_imports_ray(toy, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = toy.configure(budget={"edits": 0}).start("run")
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0
    assert "metaopt.sandbox" in imported
    assert "ray" not in imported


def test_a_setting_that_names_no_cluster_is_refused(toy):
    assert '"HOST:PORT"' in toy.configure(search={"ray": "yes"}).cli("run", status=1).stderr


def test_without_ray_the_extra_is_named(toy, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "[ray]" in toy.configure(search={"ray": "local"}).cli("run", status=1).stderr


@needs_ray
def test_a_cluster_without_authentication_is_refused(toy, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    assert "one token" in toy.configure(search={"ray": "auto"}).cli("run", status=1).stderr


@needs_ray
def test_a_dead_address_is_told_at_once(toy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        toy.configure(search={"ray": f"127.0.0.1:{closed.getsockname()[1]}"})
        assert "Connection refused" in toy.cli("run", status=1).stderr


def test_a_callable_agent_is_not_sent_to_a_cluster(tmp_path):
    rows = [{"input": str(n), "expected": str(n)} for n in range(20)]
    with pytest.raises(InputError, match="put it in a repo"):
        metaopt.optimize(
            agent=lambda files, text: text,
            editor=lambda files, brief: files,
            files={"prompt.md": ""},
            tasks=rows,
            search={"ray": "local"},
            directory=tmp_path,
        )
