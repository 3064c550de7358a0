import random

import pytest

from metaopt.autodata.diversity import Diversity
from metaopt.autodata.example import Example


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


def test_the_figures_of_a_small_set():
    diversity = Diversity()
    for question in ("How many are red?", "How many are blue?", "Why does ice float?"):
        diversity.admit(asking(question))
    figures = diversity.figures()
    assert figures["distinct_phrases"] == 5 / 6
    assert figures["word_overlap"] == pytest.approx(3 / 5 / 3)
    assert figures["openings"] == {"how many are": 2 / 3, "why does ice": 1 / 3}
