"""A failure is the candidate's only if the candidate caused it."""

import asyncio
import itertools
import random
from dataclasses import dataclass, field
from typing import ClassVar

import pytest
from support import toy as toys
from support.provider import error, text_of

import metaopt
from metaopt.errors import OutageError
from metaopt.evaluation import outages
from metaopt.records import Outcome
from metaopt.store import Store, find_run

SKILLS = "abcdefgh"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(outages, "LONGEST_PAUSE", 0)


@dataclass
class World:
    """An agent that passes the tasks whose skill has a file. Each edit adds a skill."""

    folder: object
    trouble: object = None  # gives another answer, or None
    size: int = 24
    calls: list = field(default_factory=list)
    current: ClassVar["World"]  # The callables close over nothing, so that a run continues.

    def run(self, patience=20.0, editor=None, budget=None, **options):
        World.current = self
        tasks = {
            split: [f"{SKILLS[n % 8]} {split} {n}" for n in range(self.size)]
            for split in ("train", "val", "test")
        }
        return metaopt.optimize(
            files=dict.fromkeys("abcd", "known"),
            agent=agent,
            fitness=lambda task, answer: answer == "right",
            editor=editor or add_a_skill,
            search={"workers": 1, "patience": patience} | options.pop("search", {}),
            budget=budget or {"edits": 3},
            directory=self.folder,
            **tasks | options,
        ).report

    def store(self):
        return Store(find_run(self.folder).database)

    def false_failures(self):
        """The recorded failures that no lack of a skill explains."""
        failures = self.store().rollouts(passed=False)
        return [r for r in failures if r.answers != ["no skill"]]


async def agent(files, text):
    world = World.current
    world.calls.append((len(files), text))
    try:
        answer = world.trouble(files, text) if world.trouble else None
    finally:
        await asyncio.sleep(0.001)  # so that rollouts overlap
    return ("right" if text[0] in files else "no skill") if answer is None else answer


def add_a_skill(files, brief):
    return {**files, brief.failures[0].task.input[0]: "known"}


def crash():
    raise ConnectionError("the search API is down")


SYMPTOMS = {"crash": crash, "empty": lambda: "", "wrong": lambda: "sorry"}


def outage(begins, length, symptom):
    """From the first rollout for which `begins` holds, for that many rollouts."""
    seen = []

    def trouble(files, text):
        if seen or begins(files, text):
            seen.append(text)
        return SYMPTOMS[symptom]() if 0 < len(seen) <= length else None

    return trouble


MOMENTS = {
    "baseline": lambda files, text: text.endswith("val 17"),
    "screen": lambda files, text: len(files) > 4,
    "gate": lambda files, text: len(files) > 4 and "val" in text,
    "test": lambda files, text: text.endswith("test 2"),
}


@pytest.mark.parametrize(("symptom", "workers"), [("crash", 8), ("empty", 1), ("wrong", 8)])
@pytest.mark.parametrize("moment", MOMENTS)
def test_an_outage_is_waited_out_and_leaves_no_score(tmp_path, moment, symptom, workers):
    world = World(tmp_path, outage(MOMENTS[moment], 90, symptom))
    report = world.run(search={"workers": workers}, budget={"edits": 6})
    assert (report["verdict"], report["test_tasks"]) == ("improved", 24)
    assert (report["baseline"]["val"], report["baseline"]["test"]) == (0.5, 0.5)
    assert not world.false_failures()


@pytest.mark.parametrize("strategy", ["pooled", "published"])
@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_a_long_outage_stops_the_run_with_its_cause_and_it_continues(tmp_path, symptom, strategy):
    world = World(tmp_path, outage(MOMENTS["gate"], 10**9, symptom))
    options = {"patience": 0.01, "search": {"strategy": strategy}}
    cause = {"crash": "search API is down", "empty": "empty answers", "wrong": "wrong answers"}
    for _ in range(2):  # A restart knows what used to work.
        with pytest.raises(OutageError, match=cause[symptom]):
            world.run(**options)
        assert (world.store().state.stop_reason, world.store().state.looks) == ("outage", 0)
        assert not world.false_failures()
    world.trouble = None
    assert world.run(**options)["accepted"]
    assert not world.store().attempts(outcome=Outcome.REJECTED)


def test_an_outage_of_a_tool_that_only_some_tasks_use_is_found(tmp_path):
    down = outage(MOMENTS["gate"], 10**9, "crash")
    world = World(tmp_path, lambda files, text: down(files, text) if text[0] > "b" else None)
    with pytest.raises(OutageError):
        world.run(patience=1e-9)


def test_a_burst_that_is_over_before_any_control_is_run_again(tmp_path):
    world = World(tmp_path, outage(MOMENTS["test"], 8, "crash"))
    report = world.run(search={"workers": 8})
    assert (report["baseline"]["test"], world.false_failures()) == (0.5, [])


def test_the_wait_also_tries_the_rollouts_that_failed(tmp_path):
    asked = []

    def trouble(files, text):
        asked.extend([text] if "test" in text else [])
        return crash() if 0 < len(asked) <= 12 else None

    assert World(tmp_path, trouble).run()["baseline"]["test"] == 0.5


def test_an_outage_in_the_test_costs_no_pair_of_a_spent_budget(tmp_path):
    world = World(tmp_path, outage(MOMENTS["test"], 60, "crash"))
    report = world.run(budget={"rollouts": 190})
    assert (report["test_tasks"], report["baseline"]["test"]) == (24, 0.5)
    assert report["spent"]["rollouts"] <= 190


def test_controls_and_withdrawn_rollouts_stay_under_the_dollar_cap(tmp_path):
    world = World(tmp_path, outage(MOMENTS["test"], 10**9, "crash"))
    with pytest.raises(OutageError, match="outlasted the budget"):
        world.run(budget={"dollars": 200}, rollout_cost=1)
    assert world.store().spent().dollars == len(world.calls) <= 200


def test_a_task_that_starts_to_crash_every_version_ends_nothing(tmp_path):
    down = outage(MOMENTS["gate"], 10**9, "crash")
    world = World(tmp_path, lambda files, text: down(files, text) if "val 9" in text else None)
    assert world.run(patience=1e-9)["verdict"] == "improved"
    assert {world.store().task(r.task).input for r in world.false_failures()} == {"b val 9"}


@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_a_broken_edit_is_blamed_at_the_price_of_a_few_controls(tmp_path, symptom):
    world = World(tmp_path, lambda files, _: SYMPTOMS[symptom]() if "bug" in files else None)
    search = {"strategy": "published", "workers": 8}
    report = world.run(1e-9, lambda files, _: {**files, "bug": ""}, {"edits": 1}, search=search)
    assert (report["outcomes"], world.store().attempt(1).val) == ({"rejected": 1}, 0)
    assert report["spent"]["rollouts"] == len(world.calls)
    assert len(world.calls) - len(list(world.store().rollouts())) <= 4


@pytest.mark.parametrize(("symptom", "most"), [("wrong", 0), ("crash", 0.05)])
def test_failures_at_their_usual_rate_stand_and_need_next_to_no_controls(tmp_path, symptom, most):
    rng = random.Random(0)
    world = World(tmp_path, lambda *_: SYMPTOMS[symptom]() if rng.random() < 0.3 else None, 80)
    world.run(patience=1e-9, budget={"rollouts": 900})
    recorded = len(list(world.store().rollouts()))
    assert len(world.calls) - recorded <= most * recorded
    assert len(world.false_failures()) / recorded == pytest.approx(0.3, abs=0.05)


def test_the_sides_of_a_gate_and_of_the_test_take_turns_in_random_order(tmp_path):
    world = World(tmp_path)
    world.run(search={"strategy": "published"}, budget={"edits": 1})
    for split in ("val", "test"):
        calls = [call for call in world.calls if split in call[1]][-48:]
        pairs = list(zip(calls[::2], calls[1::2], strict=True))
        assert all(one[1] == other[1] and one[0] != other[0] for one, other in pairs)
        assert {one[0] for one, _ in pairs} == {4, 5}


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("lost", ["ab", "abc"])
def test_a_winner_beats_the_baselines_score_from_before_a_decline(tmp_path, lost, repeatable):
    """The provider loses skills for good. The edit's one skill still wins its gate."""
    begun = itertools.count(1)
    world = World(
        tmp_path,
        lambda _, text: "no" if next(begun) > 24 + 8 * repeatable and text[0] in lost else None,
    )
    report = world.run(
        1e-9, lambda files, _: {**files, "e": ""}, {"edits": 1}, repeatable=repeatable
    )
    assert [edit["attempt"] for edit in report["edits"]] == [1]
    assert report["best"]["test"] - report["baseline"]["test"] == 1 / 8


def test_a_later_look_runs_even_a_repeatable_baseline_again(tmp_path):
    world = World(tmp_path)
    assert world.run(budget={"edits": 1}, repeatable=True)["baseline"]["test"] == 0.5
    world.trouble = lambda _, text: "right" if "test" in text else None
    report = world.run(budget={"edits": 3}, repeatable=True)
    assert (report["test_opened"], report["gain"]["estimate"]) == (2, 0)


@pytest.mark.parametrize(
    ("reply", "first"),
    [(error(400, "You have reached your usage limits."), "You improve"), ("", "testcanary3")],
)
def test_bad_replies_are_neither_scored_nor_replayed(toy, provider, reply, first):
    begun = []

    def script(request):
        begun.extend([1] if first in text_of(request) else [])
        return reply if begun else toys.model(request)

    provider.script = script
    told = toy.configure(search={"patience": 0.01}, budget={"edits": 12}).cli("run", status=1)
    assert ("usage limits" if reply else "empty answers") in told.stderr
    assert "`metaopt run` carries on" in told.stderr
    provider.script = toys.model
    report = toy.run()
    assert (report["baseline"]["test"], report["best"]["test"]) == (0.25, 1.0)
    assert all(r.passed or r.answers == ["?"] for r in toy.store().rollouts())
