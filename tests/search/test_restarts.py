"""A search that is cut short at any step goes on from there, and pays for nothing twice."""

import pytest
from search.skills import BASELINE, SKILLS, append, attempts, knows, teach, teach_all
from support import toy as toys
from support.provider import call, calls

from metaopt import Commit
from metaopt.editing.experiments import Experiments
from metaopt.search import gate
from metaopt.search.pooled.screening.screen import Screen

FINISH = call("finish")


class Killed(BaseException):
    """Passes every handler, so that the store is left as a kill would leave it."""


@pytest.fixture
def kill_at(monkeypatch):
    """Makes one call of a function the end of the run: the first for which `when` holds."""

    def arm(owner, name, when=lambda *args: True):
        function = getattr(owner, name)

        def deadly(*args, **options):
            if when(*args):
                monkeypatch.setattr(owner, name, function)
                raise Killed
            return function(*args, **options)

        monkeypatch.setattr(owner, name, deadly)

    return arm


def twice(run):
    with pytest.raises(Killed):
        run()
    return run()


def test_the_price_of_a_round_is_known_after_a_restart(optimize, kill_at):
    def editor(files, brief):
        return Commit(teach(files, brief), cost=10)

    kill_at(gate, "judge")
    report = twice(lambda: optimize(editor, budget={"dollars": 15})).report
    assert (report["spent"]["dollars"], report["stop_reason"]) == (10, "dollars")


def test_a_new_approach_is_still_one_round_with_its_hint(optimize):
    hints = []

    def editor(files, brief):
        if files != BASELINE:
            assert len(hints) == 4
            return []
        hints.append(brief.hint)
        if len(hints) == 2:
            raise Killed
        return {"prompt": f"Design {len(hints)}: Know add. Know {SKILLS[1 + len(hints) % 3]}."}

    result = twice(lambda: optimize(editor, budget={"edits": 12}))
    assert len(hints) == 4 and all("starts again" in hint for hint in hints[1:])
    assert not attempts(result, reason_code="editor_failed")


def test_an_editor_that_declined_is_not_asked_again(optimize, kill_at):
    def editor(files, brief):
        return [] if knows(files, "sort") else append(files, "Know sort.")

    kill_at(gate, "judge")
    report = twice(lambda: optimize(editor, budget={"edits": 4, "rollouts": 200})).report
    assert (report["stop_reason"], report["spent"]["edits"]) == ("nothing_fixable", 2)
    assert optimize(editor, budget={"edits": 5, "rollouts": 200}).report["spent"]["edits"] == 3


def test_a_kept_commit_that_is_dropped_after_a_restart_is_recorded_as_dropped(
    optimize, kill_at, monkeypatch
):
    def run():
        return optimize(teach_all, budget={"edits": 1})

    kill_at(Screen, "drop_undecided")
    with pytest.raises(Killed):
        run()
    close = Screen.close
    monkeypatch.setattr(Screen, "close", lambda s: s.drop({3: "Late evidence."}) or close(s))
    assert [attempt.outcome for attempt in attempts(run())][:3] == ["kept", "kept", "dropped"]


def replace_echo(operation):
    echo = "Know how to echo.\n"
    return call("replace", path="prompt.md", old=echo, new=f"{echo}Know how to {operation}.\n")


def script_editor(provider, *replies):
    queue = list(replies)
    provider.script = lambda r: queue.pop(0) if toys.role_of(r) == "editor" else toys.model(r)


def test_the_editors_own_inputs_are_run_once(toy, provider, kill_at):
    toy.set_tasks(toys.make_tasks(4, 4, 1))
    toy.configure(agent={"repeatable": True}, budget={"edits": 1})
    steps = replace_echo("shout"), call("run_inputs", inputs=["shout mine"]), call("run_tasks")
    script_editor(provider, calls(*steps), calls(FINISH))
    kill_at(Experiments, "run_tasks")
    report = twice(toy.run)
    assert report["spent"]["rollouts"] == len(list(toy.store().rollouts())) + 1


@pytest.mark.parametrize("step", ["edit", "gate"])
def test_a_generalizing_round_is_finished(toy, provider, kill_at, step):
    tasks = toys.make_tasks(4, 12, 1)
    toy.set_tasks([t for t in tasks if t["split"] != "train" or t["input"].startswith("shout")])
    toy.set_model(price={"input": 0, "output": 0})
    toy.configure(agent={"repeatable": True}, budget={"edits": 4})
    widen = calls(replace_echo("double"), call("run_tasks"), FINISH)
    script_editor(provider, calls(replace_echo("shout"), FINISH), widen)
    if step == "edit":
        kill_at(Experiments, "run_tasks")
    else:
        kill_at(gate, "judge", lambda search, before, after: sum(r.passed for r in after) == 9)
    report = twice(toy.run)
    assert (report["best"]["val"], report["spent"]["edits"]) == (0.75, 2)
    assert not toy.store().attempts(outcome="running")
    assert "Train had no failure left to fix" in toy.cli("report", "--markdown").stdout
