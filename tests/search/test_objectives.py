"""Each objective finds and ships its own kind of gain, under both strategies."""

import json
import random
import time

import pytest
from search.skills import append, attempts, knows, tasks, teach_all
from support.provider import call, calls, completion, text_of
from support.toy import AGENT, make_tasks, model, role_of, write_files

from metaopt import Answer, MetaoptError
from metaopt.report.wording import verdict, verdict_details

both = pytest.mark.parametrize("strategy", ["pooled", "published"])


def adds(*names):
    """An editor that adds each of these files once, in a round of its own, and then declines."""
    waiting = list(names)
    return lambda files, brief: [{**files, waiting.pop(0): ""}] if waiting else []


def splits(train=3, val=3, test=10):
    return {"train": tasks("train", train), "val": tasks("val", val), "test": tasks("test", test)}


def searching(strategy, edits=4, **more):
    return {"search": {"strategy": strategy, "workers": 1}, "budget": {"edits": edits}} | more


def scorer(files, text):
    return 0.4 + 0.5 * ("big" in files) + 0.03 * ("small" in files) - 0.2 * ("harm" in files)


@both
def test_scores_are_chosen_where_nothing_passes(optimize, strategy, caplog):
    caplog.set_level("INFO")
    editor = adds("harm", "big", "idle", "small")
    options = searching(strategy, **splits(test=5))
    options["search"]["temperature"] = 0.001
    result = optimize(editor, scorer, **options)
    report = result.report
    assert "Maximizing the mean score" in caplog.text
    assert report["objective"].items() >= {"maximize": "score", "is_automatic": True}.items()
    assert set(result.files) == {"prompt", "big", "small"}
    assert (report["verdict"], report["wins"], report["losses"]) == ("improved", 20, 0)
    assert "mean score of 93.0% against 40.0%" in verdict(report)
    assert result.run.prune()["removed"] == []
    assert result.run.eval()["gain"]["estimate"] == pytest.approx(0.53)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": {"maximize": "pass_rate"}},
        {"fitness": lambda task, answer: {"score": float(answer), "passed": False}},
        {"fitness": lambda task, answer: 1 if task["id"] == "val-add-0" else float(answer)},
    ],
    ids=["stated", "the grader says what passes", "one pass"],
)
def test_otherwise_passes_are_counted(optimize, options):
    report = optimize(adds("big"), scorer, budget={"edits": 1}, **options).report
    assert report["objective"]["maximize"] == "pass_rate" and not report["accepted"]
    assert report["no_gain"]["cause"] == "only_scores"


def spender(files, text):
    """Five calls that could be one. A shortcut is cheaper still, and fails a quarter of tasks."""
    made = (1 if "merge" in files else 5) + ("bloat" in files)
    made *= 0.5 if "shortcut" in files else 1
    is_right = not ("shortcut" in files and text.startswith("rhyme"))
    return Answer(is_right, dollars=made / 1000, tokens=int(100 * made))


@both
@pytest.mark.parametrize("unit", ["dollars", "tokens"])
def test_a_saving_is_shipped_though_nothing_fails(optimize, strategy, unit):
    objective = {"minimize": unit, "tolerance": 0.15}
    editor = adds("shortcut", "bloat", "merge", "idle")
    result = optimize(editor, spender, objective=objective, **searching(strategy, **splits()))
    report = result.report
    assert set(result.files) == {"prompt", "merge"}
    assert report["verdict"] == "improved" and report["saving"]["estimate"] == pytest.approx(0.8)
    assert "a saving of 80%" in verdict(report) and "within the tolerance" in verdict(report)
    assert result.run.prune()["removed"] == []


def test_a_saving_is_no_gain_until_the_loss_is_shown_to_be_small(optimize):
    options = searching("pooled", edits=1, **splits())
    report = optimize(adds("merge"), spender, objective={"minimize": "dollars"}, **options).report
    assert report["saving"]["low"] > 0 and report["losses"] == 0
    assert report["verdict"] == "inconclusive" and "does not rule out" in verdict(report)


@pytest.mark.parametrize(("each", "is_accepted"), [(6, False), (25, True)])
def test_a_loss_is_accepted_only_if_the_test_could_clear_it(optimize, each, is_accepted):
    objective, options = {"minimize": "tokens", "tolerance": 0.4}, splits(test=each)
    options = searching("published", edits=1, objective=objective, **options)
    report = optimize(adds("shortcut"), spender, **options).report
    assert (report["accepted"], report["verdict"] == "improved") == (is_accepted, is_accepted)


def test_time_is_the_agents_and_not_the_graders(optimize):
    def agent(files, text):
        time.sleep(0.001 if "quick" in files else 0.01)
        return "quick" in files

    def grader(task, answer):
        time.sleep(0.01 * json.loads(answer))
        return True

    objective = {"minimize": "seconds", "tolerance": 0.3}
    options = searching("pooled", edits=1, **splits(2, 2, 5))
    result = optimize(adds("quick"), agent, fitness=grader, objective=objective, **options)
    assert "quick" in result.files and result.report["saving"]["estimate"] > 0


def test_declared_dollars_count_against_the_cap(optimize):
    editor = adds(*map(str, range(50)))
    objective, budget = {"minimize": "dollars"}, {"dollars": 1.5}
    report = optimize(editor, spender, objective=objective, budget=budget, **splits()).report
    assert report["stop_reason"] == "dollars"
    assert report["spent"]["dollars"] == pytest.approx(0.005 * report["spent"]["rollouts"])
    assert 1 <= 1.5 / report["spent"]["dollars"] < 2


@both
def test_a_crash_is_no_saving(optimize, strategy):
    def agent(files, text):
        is_hard = text.startswith("rhyme")
        if is_hard and "crash" in files:
            raise RuntimeError
        return Answer(not is_hard, tokens=900 if is_hard else 50 if "trim" in files else 100)

    options = searching(strategy, objective={"minimize": "tokens", "tolerance": 0.2}, **splits())
    assert not optimize(adds("crash"), agent, **options).report["accepted"]
    result = optimize(
        lambda files, _: {**files, "crash": "", "trim": ""}, agent, new=True, **options
    )
    report, costs = result.report, result.report["test_per_task"]
    assert (costs["baseline"]["tokens"], costs["best"]["tokens"]) == (300, 262.5)
    assert report["saving"]["estimate"] == pytest.approx(0.125)
    assert report["front"]["candidates"][0]["cost"] == 262.5


def test_an_unknown_cost_is_refused_by_name():
    with pytest.raises(ValueError, match="dollars should be a number, 0 or more, not None"):
        Answer("yes", dollars=None)


def test_a_cost_that_cannot_be_seen_is_refused(optimize):
    with pytest.raises(MetaoptError, match=r"uses no tokens.*metaopt.Answer"):
        optimize(objective={"minimize": "tokens"})
    with pytest.raises(MetaoptError, match="an agent that does no work would win"):
        optimize(agent=lambda files, text: Answer(False, 0.1), objective={"minimize": "dollars"})


def test_a_gain_that_costs_much_more_says_so(optimize):
    def agent(files, text):
        return Answer("think" in files, dollars=0.003 if "think" in files else 0.001)

    report = optimize(adds("think"), agent, **splits()).report
    assert report["verdict"] == "improved"
    assert verdict_details(report) == [
        "It won 40 tasks and lost 0.",
        "Warning: it costs 3.0 times as much per task, $0.003 against $0.001.",
    ]


def marked(where):
    """Two tasks of a skill that the baseline has are critical, in one split."""
    rows = splits(test=5)
    for row in rows[where][:2]:
        row |= {"critical": "TRUE", "input": f"{row['input']} vital"}
    return rows | {"objective": {"must_pass": "critical"}}


def reckless(files, text):
    return knows(files, text) and not ("vital" in text and "Know spell." in files["prompt"])


@both
@pytest.mark.parametrize("where", ["train", "val", "test"])
def test_only_the_edit_that_breaks_a_must_pass_task_is_left_out(optimize, strategy, where):
    told, waiting = [], ["sort", "rhyme", "spell"]

    def editor(files, brief):
        told.extend(attempt.reason for attempt in brief.history)
        if strategy == "pooled":
            return teach_all(files, brief) if not brief.history else []
        return append(files, f"Know {waiting.pop(0)}.")

    options = searching(strategy, edits=3, **marked(where))
    options["search"]["temperature"] = 0.001
    result = optimize(editor, reckless, **options)
    report = result.report
    assert "spell" not in result.files["prompt"] and report["best"]["test"] == 0.75
    assert report["must_pass"] == {"tasks": 2, "broken": 0, "unchecked": 0}
    assert report["verdict"] == "improved" and report["test_opened"] == 1 + (where == "test")
    (blamed,) = report["broke_must_pass"]
    reason = attempts(result, number=blamed["attempt"])[0].reason
    assert ("train-add-0" if where == "train" else "held out") in reason
    assert not any(name in said for said in (reason, *told) for name in ("val-", "test-"))
    with pytest.raises(MetaoptError, match="breaks a must-pass task"):
        result.run.export(blamed["attempt"], dir=result.path / "shipped")


def test_a_breaker_that_is_written_again_does_not_cost_the_other_edits(optimize):
    def editor(files, brief):
        for skill in ("sort", "rhyme", f"idle {len(brief.history)}", "spell"):
            if skill not in files:
                yield (files := {**files, skill: f"Know {skill}."})

    def agent(files, text):
        return knows(files, text) and not ("vital" in text and "spell" in files)

    result = optimize(
        editor, agent, **searching("pooled", edits=3, repeatable=False, **marked("test"))
    )
    assert set(result.files) == {"prompt", "sort", "rhyme"}
    (untested,) = result.run.export("best~1", dir=result.path / "part")
    assert "not all must-pass tasks are checked" in untested["standing"]


def test_an_inherited_edit_that_breaks_a_must_pass_task_is_not_shipped(toy, provider):
    def script(request):
        is_broken = "vital" in text_of(request) and text_of(request).count("Know how") > 1
        return "?" if role_of(request) == "agent" and is_broken else model(request)

    provider.script = script
    vital = {"id": "v", "split": "test", "input": "echo vital", "expected": "vital", "c": True}
    toy.set_tasks([*make_tasks(4, 4, 1), vital])
    toy.configure(budget={"edits": 1}, agent={"repeatable": True}).run()
    report = toy.configure(objective={"must_pass": "c"}).run("--from", "1")
    assert report["edits"] and (report["verdict"], report["must_pass"]["broken"]) == ("worse", 1)
    assert "must-pass" in toy.cli("export", "--dir", str(toy.root / "out"), status=1).output


def test_a_must_pass_task_that_never_passes_keeps_its_score(optimize):
    def agent(files, text):
        return 0.2 if "vital" in text and "big" in files else scorer(files, text)

    result = optimize(adds("big", "small"), agent, **searching("pooled", **marked("val")))
    assert set(result.files) == {"prompt", "small"}


def test_one_unlucky_failure_breaks_nothing(optimize):
    failed = set()

    def agent(files, text):
        is_unlucky = "vital" in text and len(files) > 1 and text not in failed
        failed.update([text] * is_unlucky)
        return (len(files) > 1 or "vital" in text) and not is_unlucky

    options = searching("published", edits=1, repeatable=False, **marked("val"))
    assert optimize(adds("all"), agent, **options).report["verdict"] == "improved"
    assert len(failed) == 2


@pytest.mark.parametrize("has_test", [True, False])
def test_an_edit_that_only_a_must_pass_task_needs_is_never_left_out(optimize, has_test):
    def agent(files, text):
        return ("rash" not in files or "guard" in files) if "vital" in text else "rash" in files

    def editor(files, brief):
        return [{**files, "guard": ""}, {**files, "guard": "", "rash": ""}]

    options = marked("train") | ({} if has_test else {"test": None})
    result = optimize(editor, agent, **searching("pooled", edits=1, **options))
    assert set(result.files) == {"prompt", "guard", "rash"}
    assert result.run.prune()["removed"] == []
    with pytest.raises(MetaoptError, match="breaks a must-pass task"):
        result.run.export(drop=[1], dir=result.path / "shipped")


@pytest.mark.parametrize(("is_noisy", "trials"), [(True, 3), (False, 1)])
def test_few_test_tasks_are_repeated_if_val_showed_noise(optimize, is_noisy, trials):
    rng = random.Random(0)

    def agent(files, text):
        return "all" in files or (is_noisy and rng.random() < 0.4)

    options = searching("pooled", edits=1, repeatable=False, **splits(test=2))
    report = optimize(adds("all"), agent, **options).report
    assert (report["trials"], report["test_tasks"], report["verdict"]) == (trials, 8, "improved")
    assert report["wins"] <= 8


def test_a_changed_objective_starts_a_new_run_and_the_old_keeps_its_own(optimize):
    first = optimize(adds("big"), scorer, budget={"edits": 1})
    same = optimize(adds("big"), scorer, budget={"edits": 1}, objective={"maximize": "score"})
    other = optimize(adds("big"), scorer, budget={"edits": 1}, objective={"maximize": "pass_rate"})
    assert first.path == same.path != other.path
    assert first.run.report()["best"]["val"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("objective", "mark", "message"),
    [
        ({"must_pass": "critcal"}, True, "no task has a column 'critcal'. Did you mean 'critical'"),
        ({"must_pass": "critical"}, "maybe", "'maybe' under 'critical'. Write true, false"),
        ({"must_pass": "critical"}, "no", "true for no task"),
        ({"tolerance": 0.1}, True, "`tolerance` needs `minimize`"),
        (
            {"minimize": "dollars", "tolerance": 5},
            True,
            "objective.tolerance: should be less than 1",
        ),
        ({"minimize": "dollars", "candidate_model": "small"}, True, "should name a .models. table"),
    ],
)
def test_a_bad_objective_is_refused(optimize, objective, mark, message):
    with pytest.raises(MetaoptError, match=message):
        optimize(objective=objective, train=[{"input": "add 1", "critical": mark}])


def test_the_analyzer_sees_each_calls_cost_and_the_editor_removes_four(toy, provider):
    wasteful = "for _ in range(4):\n        ask('echo twice')\n    return ask(text)"
    write_files(toy.root, {"agent/agent.py": AGENT.replace("return ask(text)", wasteful)})
    toy.set_tasks([task for task in make_tasks(12, 12, 60) if task["input"].startswith("echo")])

    def script(request):
        if role_of(request) != "editor":
            return model(request)
        edit = call("replace", path="agent.py", old=wasteful, new="return ask(text)")
        return calls(edit, call("finish", summary="Ask once"))

    provider.script = script
    objective = {"minimize": "dollars", "tolerance": 0.3}
    toy.configure(objective=objective, search={"strategy": "pooled"}, budget={"edits": 1})
    report = toy.run()
    assert report["verdict"] == "improved" and report["test_per_task"]["best"]["calls"] == 1
    (seen,) = (text_of(r) for r in provider.requests if role_of(r) == "analyzer")
    assert "This run saves dollars" in seen and "\n5\tdefault\t1\t100\t10\t0.00014\t" in seen
    assert "a saving of 80%" in " ".join(toy.cli("eval").stdout.split())


def test_a_small_model_is_brought_up_to_a_big_one(toy, provider):
    def script(request):
        if request["model"] == "scripted" and role_of(request) == "agent":
            request["messages"][0]["content"] += "Know how to shout."
        return completion(reply) if isinstance(reply := model(request), str) else reply

    provider.script = script
    known = ("echo", "shout")
    toy.set_tasks([task for task in make_tasks(8, 8, 32) if task["input"].startswith(known)])
    toy.set_model("small", name="tiny", price={"input": 0.1, "output": 0.4})
    objective = {"minimize": "dollars", "tolerance": 0.3, "candidate_model": "small"}
    toy.configure(objective=objective, search={"strategy": "pooled"}, budget={"edits": 1})
    report = toy.run()
    assert report["baseline"]["val"] == report["baseline"]["test"] == report["best"]["test"] == 1
    assert report["verdict"] == "improved" and report["saving"]["estimate"] == pytest.approx(0.9)
    assert {r["model"] for r in provider.requests if role_of(r) != "agent"} == {"scripted"}
    toy.cli("export", "--dir", str(toy.root / "out"))
    assert "scored with the model tiny" in (toy.root / "out/METAOPT_EXPORT.md").read_text()
    assert json.loads(toy.cli("eval", "baseline", "--json").stdout)["gain"]["estimate"] == -0.5
