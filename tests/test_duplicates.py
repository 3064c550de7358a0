from random import Random

import pytest
from rapidfuzz.distance import Indel

from metaopt.duplicates import NearDuplicates, set_of_phrases
from metaopt.words import phrases


def test_near_duplicates_in_any_script():
    seen = NearDuplicates(
        ["How do I reset the password of my shop account?", "我想退回上周买的那双蓝色的鞋子"]
    )
    assert seen.match("how do I reset the password of my store account").position == 0
    assert seen.match("我想退回上周买的那双红色的鞋子").position == 1
    assert seen.match("How do I close my shop account?") is None


def test_a_text_without_words_matches_only_itself():
    seen = NearDuplicates(["", "???"])
    assert seen.match("???") == (1, 1)
    assert seen.match("!!!") is None


def in_order(one, other):
    return round(Indel.normalized_similarity(one, other), 9) >= 0.85


def sharing_phrases(one, other):
    one, other = set(phrases(one, 3)), set(phrases(other, 3))
    return len(one & other) / len(one | other) >= 0.8


@pytest.mark.parametrize(
    ("options", "alike"),
    [({}, in_order), ({"tokenize": set_of_phrases, "threshold": 8 / 9}, sharing_phrases)],
)
def test_the_index_misses_nothing_among_texts_from_one_template(options, alike):
    rng, seen, texts, found = Random(0), NearDuplicates(**options), [], []
    for _ in range(200):
        text = [f"w{n % 15}" for n in range(rng.randint(12, 24))]
        for _ in range(rng.randint(0, 6)):
            text[rng.randrange(len(text))] = f"x{rng.randrange(20)}"
        found.append(seen.match(" ".join(text)) is not None)
        assert found[-1] == any(alike(text, other) for other in texts)
        seen.add(" ".join(text))
        texts.append(text)
    assert 10 < sum(found) < 190
