import pytest
from support.forge import Forge
from support.toy import write_files


@pytest.fixture
def forge(tmp_path):
    write_files(tmp_path / "agent", {"prompt.md": "one\ntwo\n", "agent.py": "import json\n"})
    return Forge(tmp_path, tmp_path / "agent")
