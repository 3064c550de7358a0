"""Runs as released versions stored them. Never regenerate one: add the next format beside it."""

import json
import tarfile
from pathlib import Path

import pytest
from support.toy import OPERATIONS, Toy

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize(
    "stored", sorted(STORED.glob("format-*.tar.gz")), ids=lambda path: path.name
)
def test_a_stored_run_opens_whole(tmp_path, stored):
    with tarfile.open(stored) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Toy(tmp_path, {})
    then = json.loads((tmp_path / "report.json").read_text())
    now = json.loads(project.cli("report", "--json").stdout)
    for key in ("stop_reason", "accepted", "attempts", "gain", "verdict"):
        assert now[key] == then[key]
    for key in ("spent", "baseline", "best"):
        assert now[key].items() >= then[key].items()

    project.cli("export", "--dir", str(tmp_path / "best"))
    assert all(name in (tmp_path / "best/prompt.md").read_text() for name in OPERATIONS)
    assert "does not explain" in project.cli("show", "1").stdout
    project.cli("review", "--no-serve")
    store = project.store()
    assert all(store.calls.trace(rollout.scope) for rollout in store.rollouts())
