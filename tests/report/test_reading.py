import json
import os
import pty
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from metaopt.git import SYMLINK
from metaopt.records import Splits, Task
from metaopt.report.model.cases import name_causes
from metaopt.report.model.record import read_run

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e\rgone"
COMMANDS = ["status", "report", "log --all", "show", "show 2", "diff", "diff --stat", "runs"]


def read(forge, *args):
    return json.loads(forge.cli(*args, "--json").stdout)


@pytest.fixture
def grown(forge):
    forge.edit({"prompt.md": "one\ntwo\nthree\n"}, "Add three", val=0.4)
    forge.edit({"prompt.md": "worse\n"}, "Replace all", "rejected", reason="Lower.")
    forge.edit({"side.md": "side\n"}, "Go aside", val=0.3, on=forge.baseline)
    forge.edit({"agent.py": "import json, re\n"}, "Use re", val=0.7)
    return forge


def test_log_is_a_tree_with_rejections_on_request(grown):
    def shape(*args):
        lines = grown.cli("log", *args).stdout.splitlines()
        return [(line.split()[0], line.partition("#")[2]) for line in lines]

    tree = [("●", ""), ("├─●", "3 Go aside"), ("●", "1 Add three"), ("●", "4 Use re")]
    assert shape() == tree
    assert shape("--all") == [*tree[:3], ("├─○", "2 rejected: Replace all. Lower."), tree[3]]


def test_candidates_have_names_as_in_git(grown):
    best, first = grown.tip.id, grown.store.attempt(1).mutant.id
    names = {"best": best, "4": best, "#4": best, best[:7]: best, "best~1": first, "BEST~": first}
    for name, commit in (names | {"best~2": grown.baseline.id}).items():
        assert read(grown, "show", name)["id"] == commit
    for name in ("99", "best~3", "pruned", grown.tip.tree, "../x", ""):
        assert "Error" in grown.cli("show", name, status=1).stderr


def test_diff_is_against_the_baseline_the_parent_or_any_candidate(grown):
    def paths(*args):
        return [file["path"] for file in read(grown, "diff", *args)["files"]]

    assert paths() == ["agent.py", "prompt.md"]
    assert paths("--parent") == ["agent.py"]
    assert paths("3", "1") == ["prompt.md", "side.md"]
    assert "+three\n" in grown.cli("diff", "1").stdout


def test_an_edit_that_seems_to_lose_says_why_it_was_kept(forge):
    why = "A kept edit builds on it."
    forge.edit({"prompt.md": "more\n"}, outcome="kept", broke=("train",), reason=why)
    assert "Screening kept 1 edit that no gate has judged" in forge.cli("status").stdout
    forge.stack((1,), forge.baseline, 0.6)
    assert why in read(forge, "show")["edits"][0]["evidence"]
    assert why in Path(forge.cli("review", "--no-serve").stdout.strip()).read_text()


def test_a_stack_is_read_edit_by_edit(forge):
    forge.edit({"a": "a"}, "First", "kept", fixed=["train"])
    forge.edit({"b": "b"}, "Second", "kept")
    early = forge.stack([1, 2], forge.baseline, 0.4)
    forge.edit({"c": "c"}, "Third", "kept", diagnosis="Why")
    forge.stack([1, 2, 4], early, 0.6)

    shown = read(forge, "show")
    assert [edit["attempt"] for edit in shown["edits"]] == [1, 2, 4]
    first, _, third = (edit["evidence"] for edit in shown["edits"])
    assert "fixed 1 task" in first
    assert "one of 2 edits, at 40.0%" in first
    assert "Accepted, at 60.0%" in third
    assert [file["path"] for file in read(forge, "diff", "--parent")["files"]] == ["c"]
    assert forge.cli("log").stdout.endswith("3 kept edits, 1 new: #4 Third\n")


def test_a_run_that_lost_its_process_was_killed(forge):
    forge.edit({"a": "a"}, outcome="running")
    with forge.folder.locked():
        live = read(forge, "status")
    assert (live["status"], live["outcomes"]) == ("running", {"running": 1})
    dead = read(forge, "status")
    assert (dead["status"], dead["outcomes"]) == ("killed", {"unfinished": 1})
    assert "No verdict yet" in forge.cli("report").stdout


def test_reading_neither_waits_for_a_writer_nor_writes(grown):
    with grown.folder.locked(), grown.store.atomic():
        grown.put(stop_reason="not committed")
        for command in [*COMMANDS, "review --no-serve"]:
            assert "not committed" not in grown.cli(*command.split()).stdout


def test_reading_loads_no_heavy_library(grown):
    grown.finish()
    script = f"""
import sys
from metaopt.cli import main
for command in {COMMANDS}:
    main(command.split(), standalone_mode=False)
assert not {{"pydantic", "aiohttp", "numpy", "rich", "jinja2"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=grown.root, check=True, capture_output=True)


def test_escape_sequences_are_shown_and_not_obeyed(forge):
    for outcome in ("accepted", "rejected"):
        files = {"prompt.md": HOSTILE + outcome, "name\x9b": b"\xff"}
        forge.edit(files, HOSTILE, outcome, reason=HOSTILE, diagnosis=HOSTILE)
    forge.put(error=HOSTILE)
    for command in COMMANDS:
        assert not set(forge.cli(*command.split()).stdout_bytes.decode()) & set(
            "\x1b\x07\x9b\u202e\r"
        )
    assert "\\x1b[2J" in forge.cli("diff").stdout


def test_a_terminal_gets_colour_and_a_pager(grown, tmp_path):
    reader, terminal = pty.openpty()
    (pager := tmp_path / "less").write_text(f"#!/bin/sh\ncat > {tmp_path}/paged\n")
    pager.chmod(0o755)
    env = os.environ | {"PAGER": str(pager), "NO_COLOR": "", "LESS": "R"}
    command = [sys.executable, "-m", "metaopt", "diff"]
    subprocess.run(command, cwd=grown.root, stdin=terminal, stdout=terminal, env=env, check=True)
    os.close(reader), os.close(terminal)
    assert "\x1b[32m+three" in (tmp_path / "paged").read_text()


def test_the_report_holds_its_caveats_and_the_cost_of_a_task(grown):
    grown.roll(grown.baseline, "val", False, calls=1, dollars=0.001)
    grown.roll(grown.tip, "val", True, calls=3, dollars=0.004)
    grown.finish()
    audit = {"holdout": {"summary": "The held-back judge disagrees.", "warning": True}}
    grown.put(result=replace(grown.store.state.result, audit=audit))
    grown.put(unpriced=["editor"], not_repeatable=True, tested=["a", "b"])
    text = " ".join(grown.cli("report").stdout.split())
    for said in (
        "+30.0 points (95% interval +10.0 to +50.0)",
        "Warning: The held-back judge disagrees.",
        "model calls per task 1 3 cost per task $0.001 $0.004",
        "size of files 20 B 30 B",
        "opened 2 times",
        "declared repeatable",
        "No price is known for the models of: editor",
    ):
        assert said in text


def test_a_fitness_breaks_down_baseline_and_best_side_by_side(grown):
    grown.put(config={"fitness": {"kind": "coeval"}})
    for candidate, mark in ((grown.baseline, 0.25), (grown.tip, 0.75)):
        grown.roll(candidate, "test", True, "test", details={"judges": {"a": mark}})
    grown.finish()
    tables = {"Score by judge": {"a": {"baseline": 0.25, "best": 0.75}}}
    assert read(grown, "report")["breakdown"]["tables"] == tables
    grown.cli("review", "--no-serve")
    assert "a 0.250 0.750" in " ".join(grown.cli("report").stdout.split())


QUESTION = "Which river flows through the old town of Bern in Switzerland?"


@pytest.mark.parametrize(
    ("files", "kinds"),
    [
        ({"prompt.md": "Be brief. Never import subprocess or raise a socket.\n"}, []),
        ({"agent.py": "import json\nx = re.compile(a)\nassert x\nassert y\n"}, []),
        ({"prompt.md": f"If asked: {QUESTION.upper()}, say Aare"}, ["copied task text"]),
        ({"examples.jsonl": QUESTION}, []),
        ({"new.py": "import json, yaml"}, ["new import"]),
        ({"new.js": "const fs = require('fs')"}, ["new import"]),
        ({"new.py": "os.system(text)"}, ["runs programs or code"]),
        ({"new.py": "requests.post(url)"}, ["uses the network"]),
        ({"agent.py": "import json\n# assert y\n"}, ["removed check"]),
        ({"prompt.md": "word " * 1000}, ["large growth"]),
        ({"prompt.md": ("agent.py", SYMLINK)}, []),
    ],
)
def test_flags_mark_what_deserves_a_second_look(forge, files, kinds):
    forge.store.save_tasks(Splits([Task("river", {"question": QUESTION}, "Aare")], [], []))
    forge.put(config={"agent": {"examples": "examples.jsonl"}})
    forge.edit({"agent.py": "import json\nassert y\n"})
    forge.edit(files, shown=["river"])
    assert [flag["kind"] for flag in read(forge, "show")["flags"]] == kinds


def test_failures_are_grouped_by_what_they_share():
    labels = [f'Expected "refund", got "{n}".' for n in range(3)]
    others = ['Expected "a", got "b".', 'Expected "c", got "d".', "Wrong order: step 2.\ndiff"]
    panel = "The judges gave 0.40; 0.7 passes.\nc2, 0.10: Cites sources\nc1, 0.70: Is brief"
    assert name_causes([*labels, *others, panel]) == [
        *['Expected "refund", got …'] * 3,
        *["Expected …, got …"] * 2,
        "Wrong order",
        "Weakest on: Cites sources",
    ]


def test_a_reader_cannot_write(forge):
    with read_run(forge.folder) as record, pytest.raises(Exception, match="readonly"):
        record.store.state.status = "finished"
