import logging

import pytest
from support import toy as toys
from support.forge import Forge
from support.provider import Provider


@pytest.fixture
def provider():
    with Provider(toys.model) as running:
        yield running


@pytest.fixture
def toy(tmp_path, provider):
    return toys.Toy.create(tmp_path / "project", provider.url)


@pytest.fixture
def forge(tmp_path):
    toys.write_files(tmp_path / "agent", {"prompt.md": "one\ntwo\n", "agent.py": "import json\n"})
    return Forge(tmp_path, tmp_path / "agent")


@pytest.fixture(autouse=True)
def plain_logging():
    """The command line sets up logging for its process, which the tests share."""
    yield
    log = logging.getLogger("metaopt")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)
