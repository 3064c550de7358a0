"""`metaopt cdr predict`: from a task file to the predictions that `cdr score` reads."""

import json
import re
from pathlib import Path

import pytest
from support.provider import error, text_of
from support.toy import write_files

import metaopt.cdr
from metaopt.cdr.answers import ideal_response
from metaopt.cdr.task_files import read_task_rows
from metaopt.errors import MetaoptError

TASKS = Path(__file__).with_name("vectors") / "cdr-tasks.jsonl"
ROWS = [row for _, row in read_task_rows(TASKS)]
IDEAL = {
    (variant.user_requirement, row.input_text): ideal_response(row)
    for row in ROWS
    for variant in row.variants
}
AGENT = """\
import json

def run(text):
    task = json.loads(text)
    assert "@" not in task["text"]
    return f"<status>KEEP</status><clean_text>{task['text']}</clean_text>"
"""


def planner(request):
    """A reasoning model that is right only when it is told to plan."""
    if "temperature" in request:
        return error(400, "Unsupported parameter: temperature")
    asked = re.match(r"(.*)\n\n<input>(.*)</input>", request["messages"][-1]["content"], re.DOTALL)
    answer = IDEAL[asked.groups()] if "write a plan" in text_of(request) else "No idea."
    return f"Is it <status>DROP</status>?</think>{answer}"


def test_modes_are_compared_and_nothing_is_paid_twice(toy, provider):
    provider.script = planner
    files = {mode: str(toy.root / f"{mode}.jsonl") for mode in ("few_shot", "plan_first")}
    chosen = ["--track", "order_f", "--track", "atomic_m", "--limit", "8"]
    for mode, file in files.items():
        toy.cli("cdr", "predict", str(TASKS), "-o", file, "--mode", mode, *chosen)
    scores = metaopt.cdr.compare(*files.values()).values()
    assert [(s["prompt_mode"], s["overall"]["mean_rs"], s["ocs_at_k"]) for s in scores] == [
        ("few_shot", 0, 0),
        ("plan_first", 1, 1),
    ]
    assert {len(request["messages"]) for request in provider.requests} >= {2, 6}
    again = ["cdr", "predict", str(TASKS), "-o", file, "--mode", mode, *chosen]
    assert "exists" in toy.cli(*again, status=1).output
    before = Path(file).read_text()
    provider.script = lambda request: planner(request) if "temperature" in request else "Again?"
    toy.cli(*again, "--force")
    assert Path(file).read_text() == before


def test_a_model_needs_no_config_and_a_refused_request_is_a_wrong_answer(tmp_path, provider):
    provider.script = lambda r: error(400, "filtered") if "@" in text_of(r) else "Text"
    options = {"model": "mine", "base_url": provider.url, "tracks": ["atomic_m"], "k": 1}
    report = metaopt.cdr.predict(TASKS, tmp_path / "out.jsonl", tmp_path, **options)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert {row["request_model"] for row in rows} == {"mine"}
    assert 0 < report["missing"] < report["answers"] == len(rows)
    assert all(row["variant_predictions"][0]["valid_prediction"] for row in rows)


def test_the_agent_runs_confined_and_its_crash_is_a_wrong_answer(toy):
    write_files(toy.root, {"best/agent.py": AGENT, "best/tasks.jsonl": TASKS.read_text()})
    files = [str(toy.root / "best/tasks.jsonl"), "-o", str(toy.root / "out.jsonl")]
    options = ["--agent", str(toy.root / "best"), "--track", "atomic_f", "-k", "1", "--json"]
    report = json.loads(toy.cli("cdr", "predict", *files, *options).stdout)
    rows = [row for row in ROWS if row.track == "atomic_f"]
    right = [row.status == "KEEP" and "@" not in row.input_text for row in rows]
    assert report["scores"]["overall"]["mean_rs_at_k"] == sum(right) / len(rows) > 0
    assert report["missing"] == sum("@" in row.input_text for row in rows)
    write_files(
        toy.root, {"best/agent.py": "def run(text):\n    return open('tasks.jsonl').read()"}
    )
    assert "tasks.jsonl" in toy.cli("cdr", "predict", *files, *options, "--force", status=1).output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "plan"}, "plan_first"),
        ({"mode": "direct", "agent": "."}, "prompts of its own"),
        ({"model": "elsewhere"}, "Add --base-url"),
        ({"tracks": ["order"]}, "no rows of the track"),
        ({"mode": "direct", "dollars": 1e-6}, "budget.dollars is spent"),
    ],
)
def test_what_cannot_be_run_is_refused(toy, monkeypatch, options, message):
    monkeypatch.setenv("TOY_KEY", "a-key-for-the-tests")
    with pytest.raises(MetaoptError, match=message):
        metaopt.cdr.predict(TASKS, toy.root / "out.jsonl", toy.root, **options)
    assert not (toy.root / "out.jsonl").exists()
