"""Runs as released versions stored them. Never regenerate one: add the next format beside it."""

import json
import re
import shutil
import sqlite3
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from autodata import world
from support.toy import OPERATIONS, Toy

from metaopt.records import ReasonCode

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


@pytest.fixture
def unfinished(tmp_path, provider):
    """Opens a project of format 1: a run that an outage stopped, or one with stored jobs."""
    with tarfile.open(STORED / "unfinished-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")

    def open_project(name):
        project = Toy(tmp_path / name, {})
        project.file.write_text(re.sub('http://[^"]+', provider.url, project.file.read_text()))
        return project, json.loads((project.root / "before.json").read_text())

    return open_project


def test_a_stopped_run_continues(unfinished):
    project, then = unfinished("run")
    assert json.loads(project.cli("status", "--json").stdout).items() >= then.items()
    report = project.run()
    assert (report["run"], report["verdict"], report["best"]["test"]) == ("001", "improved", 1)
    assert report["created"] == then["created"]


@pytest.mark.parametrize(
    ("change", "continues"),
    [
        ("passed = 0, score = 0", False),  # The answer would pass today.
        ("passed = 0, score = 0, answers = '[\"<think>Unfinished\"]'", True),
    ],
)
def test_a_run_continues_only_if_its_scores_would_be_given_again(unfinished, change, continues):
    project, _ = unfinished("run")
    with closing(sqlite3.connect(project.root / "runs/001/run.db")) as conn, conn:
        first = "SELECT min(rowid) FROM rollouts WHERE passed"
        conn.execute(f"UPDATE rollouts SET {change} WHERE rowid = ({first})")
    said = project.cli("eval", "baseline", "--split", "val", status=0 if continues else 1).output
    assert continues != ("the way in which metaopt grades" in said)
    if not continues:
        assert "metaopt run --from 001" in project.cli("run", status=1).output
        project.cli("export", "--dir", str(project.root / "best"))


def test_reasons_that_were_known_by_their_wording_get_codes(unfinished):
    project, _ = unfinished("run")
    reasons = [
        ("The editor failed: it timed out.", 1),
        ("It was dropped before it was ever run.", 2),
        ("Made before. The editor failed: it timed out.", 3),
    ]
    with closing(sqlite3.connect(project.root / "runs/001/run.db")) as conn, conn:
        conn.executemany("UPDATE attempts SET reason = ? WHERE id = ?", reasons)
    codes = [attempt.reason_code for attempt in project.store().attempts()]
    assert codes == [ReasonCode.EDITOR_FAILED, ReasonCode.NEVER_RUN, None]


def test_several_readers_may_be_the_first_to_open_a_run(unfinished):
    project, then = unfinished("run")
    with ThreadPoolExecutor(8) as threads:
        counts = threads.map(lambda _: project.store().count_attempts(), range(8))
    assert set(counts) == {then["attempts"]}


def test_a_stored_data_job_continues(unfinished, provider):
    project, then = unfinished("data")
    provider.script = world.script()
    paths = [str(project.root / "corpus"), "-o", str(project.root / "out.jsonl")]
    command = ["data", "generate", *paths, "--cot", "--batch", "1", "--json"]
    same = json.loads(project.cli(*command, "--limit", "2").stdout)
    assert not provider.requests
    for method, figures in then["methods"].items():
        assert same["methods"][method] | {"file": ""} == figures | {"file": ""}
    more = json.loads(project.cli(*command).stdout)
    assert more["methods"]["agentic"]["accepted"] == then["methods"]["agentic"]["accepted"] + 1
    # The old examples were screened again, and no old solver's answer was bought twice.
    roles = [world.role_of(r) for r in provider.requests if "topic0" in str(r)]
    assert set(roles) - {"lessons"} == {"quality"}


def test_stored_coeval_jobs_are_not_paid_for_again(unfinished, provider, monkeypatch):
    project, then = unfinished("coeval")
    monkeypatch.chdir(project.root)
    written = shutil.move("tasks.jsonl", "written.jsonl")
    project.cli("coeval", "generate", "-n", "12")
    assert Path("tasks.jsonl").read_text() == Path(written).read_text()
    now = json.loads(project.cli("coeval", "rank", "default", "other", "agent", "--json").stdout)
    assert (now["students"], now["spent_dollars"]) == (then["students"], then["spent_dollars"])
    assert not provider.requests
