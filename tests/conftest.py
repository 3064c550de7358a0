import logging

import pytest
from support import toy as toys
from support.provider import Provider


@pytest.fixture
def provider():
    with Provider(toys.model) as running:
        yield running


@pytest.fixture
def toy(tmp_path, provider):
    return toys.Toy.create(tmp_path / "project", provider.url)


@pytest.fixture(autouse=True)
def plain_logging():
    """The command line sets up logging for its process, which the tests share."""
    yield
    log = logging.getLogger("metaopt")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)
