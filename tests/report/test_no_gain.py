import json
from dataclasses import replace

import pytest

from metaopt.objective import Objective
from metaopt.records import Attempt, Member, Outcome, ReasonCode, Splits, Task
from metaopt.store.state import Finalist


def rounds(forge, outcome, number=5, **fields):
    for _ in range(number):
        made = forge.store.count_attempts() + 1
        forge.store.pay_edit(str(made), 0)
        forge.store.save_attempt(Attempt(made, forge.baseline, outcome=Outcome(outcome), **fields))


def invalid(forge):
    rounds(forge, "invalid", 2, reason="No file was changed.")
    rounds(forge, "invalid", 3, reason="agent.py has a syntax error: line 3")
    rounds(forge, "dropped", 1)


def many_tasks(forge):
    forge.store.save_tasks(Splits([], [Task(f"v{n}", n) for n in range(40)], []))
    rounds(forge, "rejected")


def no_saving(forge):
    forge.put(objective=Objective(minimize="tokens"))
    rounds(forge, "dropped")


def nothing_passes(forge):
    forge.store.save_member(Member(forge.baseline, None, 0, forge.store.spent()))
    forge.roll(forge.baseline, "train", False, "train", feedback="Not JSON: line 1")
    rounds(forge, "dropped")


def one_group(forge):
    forge.store.save_tasks(Splits([], [], [Task(f"t{n}", n, group="g") for n in range(9)]))
    wide_interval(forge)
    forge.put(result=replace(forge.store.state.result, tasks=10))


def wide_interval(forge):
    forge.edit({"a": "a"})
    forge.finish(low=-0.3)


@pytest.mark.parametrize(
    ("night", "cause", "said"),
    [
        (invalid, "invalid_edits", "5 of 6 attempts made no valid new edit. Most often: agent.py"),
        (
            lambda forge: rounds(forge, "invalid", reason_code=ReasonCode.EDITOR_FAILED),
            "invalid_edits",
            "Fix the editor",
        ),
        (lambda forge: rounds(forge, "rejected", 1), "budget", "Raise `edits` under"),
        (lambda forge: rounds(forge, "kept"), "budget", "before a gate judged the kept edits"),
        (lambda forge: rounds(forge, "rejected"), "few_tasks", "too few to show a small gain"),
        (lambda forge: rounds(forge, "incomplete"), "grader", "broke during 5 gates"),
        (lambda forge: forge.put(stop_reason="perfect"), "nothing_fails", "already passes"),
        (lambda forge: forge.put(status="running"), "killed", "`metaopt run` carries on"),
        (lambda forge: forge.put(status="stopped", stop_reason="grader"), "grader", "--from 001"),
        (many_tasks, "no_effect", "5 candidates did no better on val"),
        (no_saving, "no_effect", "5 edits saved no tokens within the tolerance on train"),
        (lambda forge: forge.put(stop_reason="nothing_fixable"), "nothing_fails", "mislabelled"),
        (nothing_passes, "nothing_passes", "the grader most often said: Not JSON"),
        (wide_interval, "few_tasks", "takes about 10 tasks"),
        (one_group, "few_tasks", "With 10 test tasks in 2 groups"),
    ],
)
def test_a_run_with_no_gain_says_why_and_what_to_do(forge, night, cause, said):
    forge.put(status="finished", stop_reason="edits")
    night(forge)
    assert json.loads(forge.cli("status", "--json").stdout)["no_gain"]["cause"] == cause
    for form in ((), ("--markdown",)):
        assert said in forge.cli("report", *form).stdout


def test_a_gain_and_a_live_run_need_no_excuse(forge):
    with forge.folder.locked():
        assert "Why" not in forge.cli("report").stdout
    forge.edit({"a": "a"})
    forge.finish()
    assert "Why" not in forge.cli("report").stdout


def test_an_opened_test_is_not_said_to_be_sealed(forge):
    forge.edit({"a": "a"})
    forge.put(status="stopped", stop_reason="interrupted")
    assert "stays sealed" in forge.cli("report").stdout
    best = forge.store.population()[-1].candidate
    forge.put(finalist=Finalist(best.id, best.tree, "edits"), tested=[best.tree])
    assert "the final test has begun" in forge.cli("report").stdout
    forge.put(finalist=None)
    assert "is not opened again" in forge.cli("report").stdout


def test_only_the_latest_run_is_said_to_carry_on(forge):
    type(forge)(forge.root, forge.root / "agent")
    assert "`metaopt run --from 001`" in forge.cli("status", "--run", 1).stdout


def test_what_is_worse_is_not_offered_for_export(forge):
    forge.edit({"a": "a"})
    forge.finish()
    gain = {"estimate": -0.3, "low": -0.5, "high": -0.1}
    forge.put(result=replace(forge.store.state.result, gain=gain, verdict="worse"))
    said = forge.cli("report").stdout
    assert "Do not ship it" in said and "metaopt export" not in said
