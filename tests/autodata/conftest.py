import pytest
from autodata import world
from support.toy import Toy, write_files


@pytest.fixture
def project(tmp_path, provider):
    provider.script = world.script()
    write_files(tmp_path, {"agent/agent.py": world.SMALL_AGENT})
    write_files(tmp_path, {f"corpus/{n}.txt": f"topic{n} is a subject." for n in range(4)})
    return Toy(tmp_path, {}).configure(
        agent={"repo": "agent", "entry": "agent:run"},
        fitness={"kind": "autodata", "weak_samples": 1, "strong_samples": 1},
        models=world.model_tables(provider.url),
        search={"workers": 2},
    )
