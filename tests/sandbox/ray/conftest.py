"""Tests that need Ray run in a second pytest, which test_setup.py starts in its own network."""

import pytest
from sandbox.ray.nodes import is_isolated, running_cluster

collect_ignore = ["test_setup.py" if is_isolated() else "test_outages.py"]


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
