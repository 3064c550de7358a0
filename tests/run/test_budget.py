"""A paid model has a cap, a hopeless budget is refused, and the test split is opened sparingly."""

import json
import re
import threading

import pytest
from support import toy as toys
from support.provider import text_of
from support.toy import write_files


@pytest.mark.parametrize(
    ("stated", "in_force"),
    [
        ("{hours = 10}", {"hours": 10, "dollars": 5}),
        ("{edits = 3, dollars = 7}", {"edits": 3, "dollars": 7}),
        ("{edits = 3, dollars = inf}", {"edits": 3}),
        ("{dollars = inf}", {"hours": 8, "edits": 100}),
    ],
)
def test_a_paid_model_has_a_cap_unless_it_is_lifted(toy, stated, in_force):
    toy.set_tasks(
        [task | {"input": f"echo {task['expected']}"} for task in toys.make_tasks(2, 2, 2)]
    )
    toy.file.write_text(re.sub("budget = .*", f"budget = {stated}", toy.file.read_text()))
    limits = toy.run()["budget"]
    assert {name: limit for name, limit in limits.items() if limit} == in_force


@pytest.mark.parametrize("dollars", ["nan", "-inf", "0"])
def test_no_other_number_lifts_the_cap(toy, dollars):
    toy.file.write_text(toy.file.read_text().replace("edits = 6", f"dollars = {dollars}"))
    assert "budget.dollars: should be greater than 0" in toy.cli("run", status=1).stderr


@pytest.mark.parametrize("strategy", ["pooled", "published"])
@pytest.mark.parametrize(
    ("limit", "amount", "most_calls"),
    [("rollouts", 50, 0), ("dollars", 0.008, 4), ("dollars", 0.001, 4), ("hours", 1e-5, 8)],
)
def test_a_budget_for_no_edit_is_refused_with_one_that_will_do(
    toy, provider, limit, amount, most_calls, strategy
):
    toy.configure(budget={"edits": 1, limit: amount}, search={"strategy": strategy})
    told = toy.cli("run", status=1).stderr
    assert len(provider.requests) <= most_calls
    needed = json.loads(re.search(f"`{limit} = ([^`]+)`", told)[1])
    report = toy.configure(budget={limit: needed}).run()
    assert (report["accepted"], report["test_tasks"], report["test_opened"]) == (1, 12, 1)


def test_the_test_split_stays_sealed_when_no_edit_wins(toy, provider):
    provider.script = lambda request: (
        "?" if toys.role_of(request) == "agent" else toys.model(request)
    )
    report = toy.configure(budget={"edits": 1}).run()
    assert (report["status"], report["test_opened"], report["gain"]) == ("finished", 0, None)
    assert not any("testcanary" in text_of(request) for request in provider.requests)


def test_openings_are_counted_by_task_over_all_runs(toy):
    toy.set_tasks(tasks := toys.make_tasks(4, 4, 8))
    first = toy.configure(budget={"edits": 1}).run()
    second = toy.run("--new")
    assert (first["test_opened"], second["test_opened"]) == (1, 2)
    assert second["gain"]["low"] < first["gain"]["low"]
    write_files(toy.root, {"agent/agent.py": toys.AGENT + "# A comment.\n"})
    toy.set_tasks([task | {"id": f"new {task['id']}"} for task in tasks[:-1]])
    assert "Earlier runs opened these test tasks 2 times" in toy.cli("run").stderr
    assert toy.run("--from", "3")["test_opened"] == 4
    assert toy.run("--new")["test_opened"] == 5
    toy.set_tasks([t | {"input": t["input"].replace("testcanary", "testother")} for t in tasks])
    assert toy.run()["test_opened"] == 1


def test_kept_edits_that_no_gate_judged_are_named_and_can_be_exported(toy, provider):
    ended = threading.Event()

    def script(request):
        if "valcanary" in text_of(request) and request["messages"][0]["content"] != toys.PROMPT:
            process.kill()
            ended.wait(60)
        return toys.model(request)

    provider.script = script
    process = toy.configure(budget={"edits": 2}).start("run")
    process.communicate()
    ended.set()
    unjudged = json.loads(toy.cli("report", "--json").stdout)["unjudged"]
    summaries = [edit["summary"] for edit in unjudged]
    told = " ".join(toy.cli("report").stdout.split())
    assert summaries
    assert all(summary in told for summary in summaries)
    assert "metaopt export unjudged" in told
    toy.cli("export", "unjudged", "--dir", str(toy.root / "out"))
    prompt = (toy.root / "out/prompt.md").read_text()
    assert all(summary.replace("Explain", "how to") in prompt for summary in summaries)
    provider.script = toys.model
    assert toy.run()["unjudged"] == []
