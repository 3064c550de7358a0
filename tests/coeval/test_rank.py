import json

import numpy as np
import pytest
from click.testing import CliRunner
from support.provider import error, text_of

import metaopt
from metaopt.cli import main
from metaopt.coeval.ranking import compare


def scores(standings):
    return {s["student"]: round(s["score"]["estimate"], 6) for s in standings["students"]}


def test_models_are_ranked_with_intervals_and_cost_and_nothing_is_paid_twice(shop, cast, provider):
    cast.students = {
        "qwen3": lambda text: "good" if "test" in text else "bad",
        "phi-4": lambda text: "bad",
    }
    shop.add_models(mixed="qwen3", weak="phi-4")
    standings = shop.json("rank", "weak", "mixed", "default")
    assert list(scores(standings).items()) == [("default", 1), ("mixed", 0.6), ("weak", 0)]
    mixed = standings["students"][1]
    assert 0.3 < mixed["score"]["low"] < 0.6 < mixed["score"]["high"] < 0.9
    assert mixed["behind_leader"]["low"] > 0
    assert mixed["dollars"] == pytest.approx(20 * 140e-6)
    assert standings["spent_dollars"] == pytest.approx(3 * 20 * 4 * 140e-6)
    provider.requests.clear()
    assert "0.600 [" in shop.cli("coeval", "rank", "mixed", "weak").stdout
    assert not provider.requests
    stats = CliRunner().invoke(main, ["coeval", "stats", standings["scores"], "--json"])
    assert json.loads(stats.stdout)["icc"] == pytest.approx(1)


def test_the_python_functions_take_plain_strings(shop):
    folder, more = str(shop.add_models(rival="qwen3").root), shop.root / "more.jsonl"
    with pytest.raises(metaopt.MetaoptError, match="items: should be less than or equal to 20000"):
        metaopt.coeval.generate(folder, 20_001, output=str(more))
    assert metaopt.coeval.generate(folder, 10, output=str(more))["files"] == [str(more)]
    assert len(more.read_text().splitlines()) == 10
    standings = metaopt.coeval.rank(folder, ["default", "rival"], "test")
    assert standings == shop.json("rank", "default", "rival", "--split", "test")
    assert metaopt.coeval.stats(standings["scores"])["responses"] == 2 * standings["items"]


def test_no_judge_scores_its_kin_and_losing_a_harsh_judge_is_no_advantage(shop, cast, provider):
    cast.judges["claude-haiku"] = lambda answer: "Medium"
    cast.students["claude-opus"] = lambda text: "a good reply by claude"
    standings = shop.add_models(rival="claude-opus").json("rank", "default", "rival")
    judges = {r["model"] for r in provider.requests if "by claude" in text_of(r)}
    assert judges == {"gemini-flash", "mistral-small"}
    assert scores(standings) == {"default": 0.833333, "rival": 0.833333}
    assert [student["rank"] for student in standings["students"]] == [1, 1]


def test_students_with_no_judge_in_common_are_refused(shop, provider):
    shop.configure(fitness={"judges": ["a", "b"]})
    assert "no judge in common" in shop.cli("coeval", "rank", "a", "b", status=1).output
    assert not provider.requests


def test_no_student_gains_from_silence_or_from_silencing_a_judge(shop, cast):
    def patchy(text):
        return error(400, "refused") if "val" in text else "odd" if "train" in text else "good"

    cast.students["qwen3"] = patchy
    cast.judges["claude-haiku"] = lambda answer: "?" if answer == "odd" else "High"
    shop.add_models(patchy="qwen3").configure(fitness={"judges": ["a"]})
    standings = shop.json("rank", "default", "patchy")
    assert (standings["items"], standings["items_unscored"]) == (20, 0)
    assert scores(standings) == {"default": 1, "patchy": 0.6}
    assert standings["forfeited"] == {"patchy": 4}


def test_a_ranking_that_a_broken_judge_stopped_asks_it_again(shop, cast):
    cast.judges["claude-haiku"] = lambda answer: "?"
    shop.add_models(rival="qwen3").configure(fitness={"judges": ["a"]})
    command = ["rank", "default", "rival", "--split", "val"]
    assert "scored too few" in shop.cli("coeval", *command, status=1).output
    cast.judges.clear()
    assert scores(shop.json(*command)) == {"default": 1, "rival": 1}


def test_exported_candidates_are_ranked_beside_a_model_on_the_test_split(shop):
    old, new = shop.answer_with("a poor reply"), shop.answer_with("a fair reply", "exported")
    standings = shop.json("rank", old, new, "default")
    assert (standings["split"], standings["items"]) == ("test", 12)
    assert scores(standings) == {"default": 1, new: 0.5, old: 0}


def test_equal_students_are_seldom_told_apart():
    rng = np.random.default_rng(0)
    contests = [compare(rng.random((6, 40)), np.arange(40)) for _ in range(40)]
    assert sum(any(s["behind_leader"]["low"] > 0 for s in ranking) for ranking in contests) <= 5


def test_an_unknown_student_is_named(shop):
    assert "typo is neither" in shop.cli("coeval", "rank", "default", "typo", status=1).output
