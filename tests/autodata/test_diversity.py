import json
import random

import pytest

from metaopt.autodata.diversity import AcceptedExamples, Diversity
from metaopt.autodata.example import Example
from metaopt.records import Rollout
from metaopt.store import Store


def asking(question):
    return Example("", question, "answer", ())


def test_every_near_copy_is_caught_and_no_mere_neighbour_is():
    rng, diversity = random.Random(0), Diversity()
    texts = [[f"w{rng.randrange(5000)}" for _ in range(100)] for _ in range(100)]
    assert all(diversity.admit(asking(" ".join(text))) for text in texts)
    for text in texts:
        assert not diversity.admit(asking(", ".join(text).upper()))
        assert not diversity.admit(asking(" ".join([*text[:50], "changed", *text[51:]])))
        assert diversity.admit(asking(" ".join(text[:70])))
    figures = diversity.figures()
    assert (figures["exact_duplicates"], figures["near_duplicates"]) == (100, 100)


def test_a_restart_does_not_forget_which_examples_were_accepted(tmp_path):
    store, question = Store(tmp_path / "run.db"), "Why does ice float?"
    reply = "<think>{}</think>" + json.dumps({"question": question, "reference": "answer"})
    store.save_rollout(Rollout("tree", "first", "val", "1", True, 1.0, answers=[reply]), 0)
    accepted = AcceptedExamples("verifiable", store)
    admitted = [accepted.admit(asking(question), "second", "val", "tree", t) for t in "12"]
    assert admitted == [False, True]


def test_the_figures_of_a_small_set():
    diversity = Diversity()
    for question in ("How many are red?", "How many are blue?", "Why does ice float?"):
        diversity.admit(asking(question))
    figures = diversity.figures()
    assert figures["distinct_phrases"] == 5 / 6
    assert figures["word_overlap"] == pytest.approx(3 / 5 / 3)
    assert figures["openings"] == {"how many are": 2 / 3, "why does ice": 1 / 3}
