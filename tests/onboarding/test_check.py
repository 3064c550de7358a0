"""`metaopt check` finds what would waste a run, and its forecast agrees with a real one."""

import json
import os

import pytest
from autodata import world
from support.provider import error
from support.toy import AGENT, PROMPT, make_tasks, model, write_files

from metaopt.run.project import digest, load_project


def check(toy, *args):
    return json.loads(toy.cli("check", "--json", *args).stdout)


def warnings(toy):
    return "\n".join(check(toy)["warnings"])


def test_a_sound_project_is_ready_and_check_leaves_no_trace(toy, provider):
    toy.set_tasks(make_tasks(train=7, test=100))
    write_files(toy.root, {"notes.md": "Be right."})
    toy.file.write_text(toy.file.read_text().replace("edits = 6", "edits = 6, dollars = inf"))
    assert "Nothing caps the cost" in warnings(toy)
    toy.configure(budget={"dollars": 5})
    before = set(toy.root.rglob("*"))
    said = toy.cli("check").stdout
    assert "4 train tasks: 1 passed" in said and "Ready:" in said and "Warning" not in said
    assert set(toy.root.rglob("*")) == before
    sent = json.dumps(provider.requests)
    assert "traincanary" in sent and "valcanary" not in sent and "testcanary" not in sent


def test_the_forecast_of_rollouts_and_their_cost_is_what_a_run_spends(toy):
    toy.configure(budget={"edits": 2}, search={"strategy": "published"})
    forecast, spent = check(toy)["forecast"], toy.run()["spent"]
    assert forecast["first_limit"] == "edits" and forecast["edits"] == spent["edits"]
    assert forecast["rollouts"] == pytest.approx(spent["rollouts"], rel=0.15)
    assert forecast["dollars_per_rollout"] == pytest.approx((100 * 1.0 + 10 * 4.0) / 1e6)


def test_the_forecast_for_pooled_is_a_range_that_holds_the_run(toy):
    toy.configure(search={"strategy": "pooled"}, budget={"edits": 2}, agent={"repeatable": True})
    toy.set_tasks(make_tasks(train=40))
    forecast, spent = check(toy)["forecast"], toy.run()["spent"]
    assert forecast["with_fewest_rollouts"]["rollouts"] <= spent["rollouts"] <= forecast["rollouts"]


def test_kinds_of_task_that_come_in_turn_are_all_tried(toy):
    toy.set_tasks(make_tasks(train=16))
    assert [rollout["passed"] for rollout in check(toy)["rollouts"]] == [True, False, False, False]


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("echo more >> prompt.md", 0, "made an edit, which is thrown away"),
        ("true", 0, "must leave its edit"),
        ("sleep 60", 0, "was stopped before it finished"),
        ("sh missing.sh", 1, "missing.sh"),
    ],
)
def test_the_editor_command_is_tried_once(toy, monkeypatch, command, status, said):
    if "sleep" in command:
        monkeypatch.setattr("metaopt.onboarding.check.dry_run.EDITOR_SECONDS", 0.3)
    assert said in toy.configure(editor={"command": command}).cli("check", status=status).output
    assert (toy.root / "agent/prompt.md").read_text() == PROMPT


def test_an_outside_editor_is_not_forecast_as_free(toy):
    toy.configure(editor={"command": "true"}, budget={"dollars": 0.1})
    found = check(toy)
    assert found["forecast"]["dollars_per_edit"] > 0
    assert "budget.dollars is enough to judge" in "\n".join(found["warnings"])


def test_the_calls_behind_a_fitness_service_are_forecast(toy, provider):
    provider.script = world.script()
    splits = {split: split for split in ("train", "val", "test")}
    write_files(toy.root, {f"{split}/1.md": split for split in splits})
    write_files(toy.root, {"agent/agent.py": world.SMALL_AGENT})
    toy.configure(
        tasks={"file": None, **splits},
        fitness={"kind": "autodata", "weak_samples": 1, "strong_samples": 1},
        models=world.model_tables(provider.url),
    )
    assert check(toy)["forecast"]["dollars_per_rollout"] > 2 * (100 * 1.0 + 10 * 4.0) / 1e6


def test_tasks_in_groups_count_for_less(toy):
    tasks = make_tasks(test=200)
    toy.set_tasks([t | {"group": f"{t['split']}{n // 5}"} for n, t in enumerate(tasks)])
    forecast = check(toy)["forecast"]
    assert forecast["smallest_detectable_gain_in_groups"] > 2 * forecast["smallest_detectable_gain"]


@pytest.mark.parametrize(
    ("body", "agent", "warning"),
    [
        ("ask('echo same')", {}, "seems not to read its input"),
        ("ask(text)", {"editable": ["unused.md"]}, "edits may change nothing"),
        ("text", {}, "made no model call"),
        ("str(os.urandom(8))", {"repeatable": True}, "Remove `repeatable = true`"),
        ("ask(text) if 'echo' in text else 1 / 0", {}, "on 3 of 4 tasks. ZeroDivisionError"),
        ("' '.join([text, text[::-1], text.split()[1] * 2])", {}, "hold the expected text"),
        ("ask(text)", {"env": ["NEVER_EXPORTED"]}, "grants NEVER_EXPORTED"),
    ],
)
def test_a_miswired_agent_is_named(toy, body, agent, warning):
    toy.set_tasks(make_tasks(train=4))
    source = AGENT.replace("return ask(text)", f"return {body}")
    write_files(toy.root, {"agent/agent.py": source, "agent/unused.md": "Unused"})
    assert warning in warnings(toy.configure(agent=agent))


def test_when_nothing_passes_the_answers_are_shown_and_it_is_not_ready(toy):
    toy.set_tasks([task | {"expected": "Lima"} for task in make_tasks(train=2, test=100)])
    write_files(toy.root, {"agent/agent.py": "def run(text): return '<think>Lima</think>Cusco'"})
    said = toy.cli("check").stdout
    assert 'expected  "Lima"\n            answer    "Cusco"' in said
    assert "No task tried passed" in said and "Ready" not in said and "hold the" not in said


@pytest.mark.parametrize(
    ("body", "agent"),
    [
        ("ask(text) + ('' if 'echo' in text else open('more.md').read())", {}),
        ("open('more.md').read() and ask('refused') or 'Lima'", {}),
        ("'from a model of its own'", {"network": True}),
    ],
)
def test_editable_files_are_not_called_unread_without_proof(toy, provider, body, agent):
    provider.script = lambda r: error(400) if "refused" in json.dumps(r) else model(r)
    toy.set_tasks(make_tasks(train=4))
    source = AGENT.replace(
        "return ask(text)", f"try: return {body}\n    except KeyError: return 'Lima'"
    )
    write_files(toy.root, {"agent/agent.py": source, "agent/more.md": "More"})
    assert "emptied" not in warnings(toy.configure(agent={"editable": ["more.md"], **agent}))


@pytest.mark.parametrize(
    ("returned", "fitness"),
    [
        ("'0.0'", {"kind": "numeric"}),
        ("{'reward': 0.25, 'log': text}", {"kind": "python", "entry": "grade:grade"}),
    ],
)
def test_an_agent_that_returns_its_own_grade_is_noticed(toy, returned, fitness):
    grader = "import json\ndef grade(task, answer): return json.loads(answer)['reward']"
    source = f"def run(text): return {returned}"
    write_files(toy.root, {"agent/agent.py": source, "grade.py": grader})
    toy.set_tasks([task | {"expected": 1} for task in make_tasks()])
    assert "returns its own grade" in warnings(toy.configure(fitness=fitness))


@pytest.mark.parametrize("given", [str, "retail-{}".format, lambda n: {"task_index": n}])
def test_gold_actions_for_tasks_given_by_index_are_noticed(toy, given):
    toy.set_tasks([{"input": given(n), "expected": f"state {n * n % 7}"} for n in range(20)])
    write_files(toy.root, {"agent/agent.py": "def run(text): return 'state 1'"})
    assert "cheat" not in warnings(toy)
    cases = "".join(f"Task(user='u{n}', actions=['refund']),\n" for n in range(20))
    write_files(toy.root, {"agent/env/cases.py": f"TASKS = [\n{cases}]"})
    assert "given by index, and env/cases.py may hold their gold" in warnings(toy)


def test_a_missing_package_names_the_interpreter_and_the_mend(toy):
    write_files(toy.root, {"agent/agent.py": "import not_installed\n"})
    said = toy.cli("check", status=1).output
    assert "not_installed" in said and "It ran on /" in said and "agent.python" in said


def test_a_wrong_editor_model_shows_before_the_run(toy, provider):
    toy.set_model("editor", name="misspelt")
    provider.script = lambda r: error(400, "no misspelt") if r["model"] == "misspelt" else model(r)
    said = toy.cli("check", status=1).output
    assert "models.editor" in said and "no misspelt" in said


def test_the_digest_of_many_tasks_is_the_one_that_stored_runs_hold(toy):
    toy.set_tasks(make_tasks(train=450, val=200))
    project = load_project(toy.file)
    rows = [sorted((t.id, t.group or "", t.row()) for t in tasks) for tasks in project.splits]
    assert project.identity()["tasks"] == digest(rows)


def test_a_file_is_not_taken_for_the_log_by_its_inode_on_another_device(toy, monkeypatch):
    mode, inode, device, *rest = (toy.root / "agent/prompt.md").stat()
    elsewhere = os.stat_result([mode, inode, device + 1, *rest])
    monkeypatch.setattr("metaopt.run.baseline._own_logs", lambda: [elsewhere])
    assert "prompt.md" in check(toy)["editable"]


@pytest.mark.parametrize(
    ("reply", "warning"), [(error(400, "no way"), "refuses tools"), ("Hi!", "made no tool call")]
)
def test_a_real_tool_call_is_tried(toy, provider, reply, warning):
    provider.script = lambda request: reply if "tools" in request else model(request)
    assert f"models.default {warning}" in warnings(toy)
    assert "tools" not in warnings(toy.set_model(tools=False))


def test_check_says_what_few_tasks_can_show_under_each_objective(toy):
    said = " ".join(check(toy)["evidence"])
    assert "only if 6 or more are won" in said and "±32 points" in said
    found = check(toy.configure(objective={"minimize": "tokens", "tolerance": 0.05}))
    assert "at most 5 points are lost takes 93 test tasks" in " ".join(found["evidence"])
    assert "raise objective.tolerance to 0.32" in " ".join(found["warnings"])
