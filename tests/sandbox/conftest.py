"""Tests that need Ray run in a second pytest, which ray/test_setup.py starts in its own network."""

import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest
from sandbox.ray.nodes import is_isolated, running_cluster

collect_ignore = ["ray/test_setup.py" if is_isolated() else "ray/test_outages.py"]


def denying_namespaces(*user, then=""):
    """As in Docker or on Ubuntu 24.04. The setting holds only inside this namespace."""
    script = f'echo 0 > /proc/sys/user/max_user_namespaces && exec {then} "$@"'
    return ["unshare", "--user", *user, "sh", "-c", script, "sh"]


class Machine(NamedTuple):
    wrapper: list = []  # starts metaopt
    sandbox: dict = {}  # the [sandbox] table
    lacks: tuple = ()  # the promises that docs/sandbox.md excepts


UNPRIVILEGED = "setpriv --inh-caps=-all --ambient-caps=-all"
BACKENDS = {
    "namespaces": Machine(sandbox={"isolation": "full"}),
    "landlock as root": Machine(denying_namespaces("--map-root-user"), lacks=("private_tmp",)),
    "landlock as a user": Machine(
        denying_namespaces("--map-user=1000", "--map-group=1000", "--keep-caps", then=UNPRIVILEGED),
        lacks=("private_tmp",),
    ),
    "podman": Machine(sandbox={"backend": "podman"}),
}


@pytest.fixture(scope="session", params=["ray"] if is_isolated() else BACKENDS)
def machine(request):
    found = BACKENDS.get(request.param, Machine())
    if subprocess.run([*found.wrapper, sys.executable, "-Sc", ""]).returncode:
        pytest.skip("a user namespace cannot be made here")
    if "backend" in found.sandbox and not shutil.which(found.sandbox["backend"]):
        pytest.skip(f"{request.param} is not installed")
    return found


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.getbasetemp()) as started:
        started.add_node("far")
        yield started


@pytest.fixture(scope="session", params=["ray" if is_isolated() else "local"])
def runner(request):
    """The [search] keys that choose it. On Ray, rollouts go to a node that lacks the project."""
    if request.param == "local":
        return {"workers": 2}
    request.getfixturevalue("cluster")
    return {"workers": 2, "ray": "auto", "resources": {"far": 1}}
