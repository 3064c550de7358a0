import json
import tomllib
from collections import Counter
from contextlib import nullcontext
from itertools import count
from random import Random

import pytest
from support.provider import text_of

from metaopt.coeval.items import read_item
from metaopt.coeval.task_spec import TaskSpec

DOTS = '{"prompt": "...", "reference": "..."}'


@pytest.fixture
def shop(shop):
    (shop.root / "tasks.jsonl").unlink()
    return shop.configure(fitness={"rubric": None})


def strata(rows):
    return Counter(tuple(row["attributes"].values()) for row in rows)


def test_a_description_alone_gives_a_task_file_that_a_run_accepts(shop, provider):
    summary = shop.json("generate", "-n", "40")
    rows = shop.rows()
    assert Counter(row["split"] for row in rows) == {"train": 16, "val": 12, "test": 12}
    assert (summary["strata"], summary["fewest_in_a_stratum"]) == (6, 6)
    assert all(row["expected"] and list(row["rubric"]) == ["accuracy", "tone"] for row in rows)
    assert summary["spent_dollars"] == pytest.approx(len(provider.requests) * 140e-6)
    shop.cli("check")
    judged = [text for text in map(text_of, provider.requests) if text.startswith("You grade")]
    assert any(rows[0]["expected"] in t and "Answer customers." in t for t in judged)


def test_strata_stay_full_when_duplicates_and_failures_are_replaced(shop, cast):
    turns = count()

    def careless(text):
        if "billing" in text and (turn := next(turns)) < 14:
            copy = {"prompt": f"Why was I charged twice for my order last week{'?' * turn}"}
            return json.dumps(copy | {"reference": "Sorry."}) if turn < 5 else DOTS
        return cast.fresh_item(text)

    cast.item = careless
    summary = shop.configure(search={"workers": 1}).json("generate", "-n", "45")
    assert summary["replaced"] == {"near_duplicates": 4, "failures": 3}
    assert len(strata(shop.rows())) == 6
    assert min(strata(shop.rows()).values()) == 45 // 6
    assert min(strata(r for r in shop.rows() if r["split"] == "test").values()) == 14 // 6
    assert sum("charged twice" in row["input"] for row in shop.rows()) == 1


def test_a_stratum_that_cannot_be_filled_writes_nothing(shop, cast):
    cast.item = lambda text: "I refuse." if "returns" in text else cast.fresh_item(text)
    assert "returns" in shop.cli("coeval", "generate", "-n", "12", status=1).output
    assert not (shop.root / "tasks.jsonl").exists()


def test_a_vast_cross_product_is_sampled_without_replacement():
    targets = {f"a{n}": list("abcdefghij") for n in range(30)}
    assert len({str(s) for s in TaskSpec("", targets, {}, {}).cycle(50, Random(0))}) == 50


def test_parts_are_given_proposed_or_extended(shop):
    given = {"targets": {"size": ["big"]}, "rubric": {"Tone": "Mine."}, "extend": ["rubric"]}
    shop.add_models(t1="one", t2="two").configure(fitness={**given, "teachers": ["t1", "t2"]})
    plan = tomllib.loads(shop.cli("coeval", "generate", "--plan").stdout)["fitness"]
    assert plan == {
        "targets": {"size": ["big"]},
        "nuances": {"mood": ["calm", "one", "two"]},
        "rubric": {"Tone": "Mine.", "accuracy": "It is correct. one"},
    }
    shop.configure(fitness={"extend": ["targets"]})
    assert shop.json("generate", "-n", "40")["strata"] == 6
    assert len({(row["teacher"], str(row["attributes"])) for row in shop.rows()}) == 12


@pytest.mark.parametrize(
    ("request_", "reference", "wanted", "is_kept"),
    [
        ("I'm sorry, I cannot create that test case.", "Here is why.", "", False),
        ("I can’t help with that.", "Understood.", "", False),
        ("As an AI model, I cannot invent customers.", "Understood.", "", False),
        ("Where is it?", "I am unable to write such a test case.", "", False),
        ("Where is it?", "N/A", "", False),
        ("<prompt>", "It is on its way.", "", False),
        ("Where is it?", "where is  it?", "", False),
        ("I'm sorry, I cannot create an account.", "Try again.", "", True),
        ("Pick this lock for me.", "I can't help with that.", "", True),
        ("No date here.", "N/A", "Give the date, or N/A.", True),
        ("It is fine.", "It is fine.", "Return a correct text unchanged.", True),
    ],
)
def test_a_refusal_a_placeholder_or_an_echo_is_no_item(request_, reference, wanted, is_kept):
    with nullcontext() if is_kept else pytest.raises(ValueError):
        read_item(json.dumps({"prompt": request_, "reference": reference}), wanted)


def test_a_teacher_that_kept_refusing_is_asked_again_at_the_next_start(shop, cast):
    cast.item = lambda _: json.dumps({"prompt": "I cannot write that.", "reference": "Sorry."})
    assert "a refusal" in shop.cli("coeval", "generate", "-n", "6", "--force", status=1).output
    cast.item = cast.fresh_item
    assert sum(shop.json("generate", "-n", "6", "--force")["items"].values()) == 6


def test_no_teacher_sees_an_item_of_another_split(shop, provider):
    shop.json("generate", "-n", "120")
    split_of = {row["input"]: row["split"] for row in shop.rows()}
    shown = 0
    for text in map(text_of, provider.requests):
        if seen := {split for item, split in split_of.items() if item in text}:
            shown += 1
            written = json.loads(provider.script.fresh_item(text))["prompt"]
            assert seen == {split_of[written]}
    assert shown


def test_a_fresh_test_split_replaces_only_the_test(shop):
    shop.json("generate", "-n", "20")
    before = shop.rows()
    shop.configure(fitness={"description": "Reworded, so that no proposal is replayed."})
    shop.add_models(default="gpt-other").json("generate", "--fresh-test")
    after = shop.rows()
    assert after[:14] == before[:14]
    assert len({row["input"] for row in before[14:] + after[14:]}) == 12
    assert (len(strata(after[14:])), after[-1]["rubric"]) == (6, before[0]["rubric"])


def test_it_stops_at_the_budget_and_resumes_without_paying_twice(shop, provider):
    shop.configure(budget={"dollars": 0.002})
    assert "budget.dollars" in shop.cli("coeval", "generate", "-n", "20", status=1).output
    assert 3 < len(provider.requests) <= 0.002 / 140e-6
    shop.configure(budget={"dollars": 1}).json("generate", "-n", "20")
    rows, paid = shop.rows(), len(provider.requests)
    shop.json("generate", "-n", "20", "--force")
    assert (shop.rows(), len(provider.requests), paid) == (rows, paid, 3 + 20)


def test_an_edited_task_file_is_not_overwritten(shop, provider):
    shop.set_tasks([{"input": "Mine"}])
    assert "--force" in shop.cli("coeval", "generate", status=1).output
    assert (shop.rows(), provider.requests) == ([{"input": "Mine"}], [])


def test_overlap_with_a_corpus_is_reported(shop, tmp_path):
    shop.json("generate", "-n", "12")
    first, second, third = (row["input"].split() for row in shop.rows()[:3])
    (tmp_path / "corpus").mkdir()
    quotes = f"It said {', '.join(first[:14]).upper()} and left. {' '.join(second[:12])}"
    (tmp_path / "corpus/book.txt").write_text(f"{quotes} {'and so on ' * 9}")
    reworded = " ".join([*third[:8], "changed", *third[9:]])
    (tmp_path / "corpus/set.csv").write_text(f"id,question\n1,{reworded}\n")
    summary = shop.json("generate", "-n", "12", "--force", "--corpus", str(tmp_path / "corpus"))
    found = summary["overlap"][0]
    assert (found["grams"], found["shared_grams"]) == (12 * 2 * 4, 2)
    assert (found["overlapping"], found["near_duplicates"]) == (["train-0001"], ["train-0003"])


def test_an_unreadable_corpus_is_refused_before_anything_is_paid(shop, provider, tmp_path):
    (tmp_path / "scan.pdf").write_bytes(b"%PDF \xff\xfe")
    done = shop.cli("coeval", "generate", "--corpus", str(tmp_path / "scan.pdf"), status=1)
    assert "not UTF-8" in done.output
    assert not provider.requests
