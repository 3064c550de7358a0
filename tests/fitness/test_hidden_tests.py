"""A reward is a score, and anything else is a broken grader."""

import asyncio

import pytest

from metaopt.errors import GraderError
from metaopt.fitness.base import Case
from metaopt.fitness.hidden_tests import HiddenTests
from metaopt.records import Task, Verification, Work


def grade(name, text, output="", **options):
    work = Work("", 0, Verification(output, {name: text}))
    fitness = HiddenTests(HiddenTests.Options(**options))
    return asyncio.run(fitness.grade(Case(Task("a", "b"), [""], "train", None, work=work)))


@pytest.mark.parametrize(
    ("name", "text", "options", "result"),
    [
        ("reward.txt", " 1.0\r\n", {}, (True, 1)),
        ("reward.txt", "8", {"max_reward": 10.0}, (False, 0.8)),
        ("reward.json", '{"a": 1, "b": 0}', {"threshold": 0.5}, (True, 0.5)),
        ("reward.json", '{"reward": 1, "seconds": 9}', {}, (True, 1)),
        ("reward.json", '{"a": 0.2, "seconds": 9}', {"reward": "a"}, (False, 0.2)),
    ],
)
def test_a_reward_is_a_score(name, text, options, result):
    given = grade(name, text, **options)
    assert (given.passed, given.score) == result


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("reward.txt", "5", "from 0 to 1"),
        ("reward.txt", "nan", "one number"),
        ("reward.txt", "", "one number"),
        ("reward.json", "{}", "names and numbers"),
        ("reward.json", '{"reward": "1"}', "names and numbers"),
    ],
)
def test_anything_else_is_an_error(name, text, fault):
    with pytest.raises(GraderError, match=fault):
        grade(name, text)


def test_the_feedback_on_long_output_has_the_lines_that_say_what_failed():
    noise = "Installing a package\n" * 500
    assert grade("reward.txt", "0", f"{noise}FAILED test_sum\n{noise}").feedback == (
        "The tests failed (reward 0).\nFAILED test_sum"
    )
