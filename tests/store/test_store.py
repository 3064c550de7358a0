from contextlib import closing
from dataclasses import replace

import pytest

from metaopt.records import FINISHED, Candidate, Outcome, Rollout, rollout_scope, task_of_scope
from metaopt.store import Key, Store
from metaopt.store.state import Derived, Inherited, PairedResult


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "run.db")) as opened:
        yield opened


def test_rollouts_match_every_filter_and_false_is_a_filter(store):
    for task, trial, passed in (("a", "2", False), ("a", "1", True), ("b", "1", False)):
        store.save_rollout(Rollout("tree", task, "train", trial, passed, 0), 0)
    store.save_rollout(Rollout("tree", "c", "val", "1", False, 0), 0)

    def found(**filters):
        return sorted((r.task, r.trial) for r in store.rollouts(split="train", **filters))

    assert found(passed=False) == [("a", "2"), ("b", "1")]
    assert found(latest_per_task=True) == [("a", "1"), ("b", "1")]
    assert found(latest_per_task=True, limit=1) == [("a", "1")]
    assert found(task="a' OR 1 --") == []


def test_attempts_come_oldest_first_and_last_keeps_the_newest(store):
    for kind, outcome in (("code", "kept"), ("code", "dropped"), ("stack", "rejected")):
        attempt = store.new_attempt(Candidate("id", "tree"))
        store.save_attempt(replace(attempt, kind=kind, outcome=Outcome(outcome)))
    store.new_attempt(Candidate("id", "tree"))

    def found(**filters):
        return [attempt.id for attempt in store.attempts(**filters)]

    assert found(outcome=Outcome.RUNNING) == [4]
    assert found(outcome=FINISHED, last=2) == [2, 3]
    assert found(outcome=FINISHED, except_kind="stack", last=2) == [1, 2]
    assert found(outcome=set()) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("inherited", Inherited("001", Candidate("a", "b"), Candidate("c", "d"))),
        ("derived", [Derived("id", "tree", "parent", "pruned", 0.5, "Without: an edit")]),
        ("comparisons", {"tree": PairedResult(4, 0.25, 0.5, {"low": -0.1}, "inconclusive")}),
        ("result", None),
    ],
)
def test_the_state_reads_back_with_its_types(store, name, value):
    setattr(store.state, name, value)
    assert getattr(store.state, name) == value


def test_a_misspelled_part_of_the_state_is_an_error(store):
    with pytest.raises(AttributeError):
        store.state.stauts = "finished"


def test_a_feature_s_value_has_a_default_and_holds_no_secret(store):
    note = Key("note", "none yet")
    assert store.load(note) == "none yet"
    store.secrets.add("sk-0123456789")
    store.save(note, "The key is sk-0123456789")
    assert store.load(note) == "The key is [redacted]"


def test_a_call_is_traced_to_its_task_whatever_the_task_is_named():
    scope = rollout_scope("tree", "notes:cot rollout:1", "gate 2")
    assert task_of_scope(scope) == task_of_scope(f"grade:{scope}") == "notes:cot rollout:1"
    assert task_of_scope("lessons:1") is None
