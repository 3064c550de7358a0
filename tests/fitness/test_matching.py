import asyncio
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metaopt.config import parse
from metaopt.errors import InputError
from metaopt.fitness import matching
from metaopt.fitness.assertions import Promptfoo
from metaopt.fitness.matching import Contains, Exact, Json, Regex
from metaopt.fitness.numeric import Numeric
from metaopt.records import Task

KINDS = [Exact, Contains, Regex, Numeric, Json]


def fitness(kind, **options):
    return kind(parse(kind.Options, options, Path("metaopt.toml"), "fitness"), Path())


def grade(kind, expected, answer, **options):
    task = Task("t", "question", expected)
    result = asyncio.run(fitness(kind, **options).grade_replies(task, [answer], "train", None))
    assert 0 <= result.score <= 1
    assert result.passed == (result.score == 1)
    assert 0 < len(result.feedback) < 1500
    return result


@pytest.mark.parametrize(
    ("kind", "expected", "right", "wrong"),
    [
        (Exact, "Paris", [" Paris\n"], ["paris", "Paris.", ""]),
        (
            Contains,
            "Lima",
            ["<think>Cusco?</think>Lima"],
            ["<think>Lima?</think>No", "<think>Lima"],
        ),
        (Regex, "^[^!]*$", ["Calm"], ["<think>Unfinished"]),
        (Regex, "^<think>.+</think>", ["<think>A format.</think>Yes"], ["Yes"]),
        (Exact, "007", ["007"], ["7"]),
        (Exact, "café\nau lait", ["cafe\u0301\r\nau lait"], ["cafe\nau lait"]),
        (Exact, 0, ["0"], ["false"]),
        (Exact, 1.5, ["1.5", "1.50"], ['"1.5"']),
        (Exact, True, ["true", "TRUE"], ["1"]),
        (Exact, {"a": [1]}, ['{"a":[1]}'], ['{"a":[true]}']),
        (Contains, "no", ["I say no."], ["I do not know"]),
        (Contains, 4, ["It is 4.", "(4)", "4kg"], ["14", "42", "4.5", "0.4", "-4", "4,000"]),
        (Contains, "北京", ["首都是北京市"], ["上海"]),
        (Contains, ["a.b", "C++"], ["C++ and a.b"], ["C++ and axb"]),
        (Contains, '["red", "blue"]', ["blue, red"], ["red"]),
        (Contains, "A", ["A", "It is A."], ["A careful reading shows that it is B", "A or B"]),
        (Regex, r"^\d{3}$", ["123\n"], ["1234", "a\n123"]),
        (Numeric, "1,234.50", ["1234.5", "It costs $1,234.50.", "1.2345e3"], ["1234", "-1234.5"]),
        (Numeric, -0.5, ["-.5", "−1/2", r"\boxed{-\frac{1}{2}}"], ["0.5", "-1/0"]),
        (Numeric, 0.3, ["0.30000000000000004"], ["0.3001", "0.3.1"]),
        (Numeric, 10**20, [str(10**20)], [str(10**20 + 1)]),
        (Numeric, 5, ["5 m", "5 kg", "5km", "5 m²", "$5"], ["5 million", "5k", "$5M", "minus 5"]),
        (Numeric, 5, ["5 pies", "5 K"], ["5²", "5½", "√5", r"\boxed{\sqrt{5}}", r"$5\pi$"]),
        (Numeric, "2.5 million", ["2,500,000", "$2.5M", "25 hundred thousand"], ["2.5", "2.5bn"]),
        (Numeric, -3000, ["Negative 3 Thousand", "7 - 3007 = -3k"], ["3 thousand"]),
        (Numeric, "6 * 7 = <<6*7=42>>42 eggs\n#### 42", ["42 eggs"], ["6", "7"]),
        (Numeric, r"So it is $\boxed{\frac{1}{2}}$.", ["0.5"], ["1", "2"]),
        (Numeric, "1/6", [r"\frac{1}{6} \approx 0.167"], ["0.167", "1/6 = 0.3"]),
        (Numeric, "5 km", ["5", "5 kilometres"], ["5 m", "5 miles"]),
        (Numeric, 0, ["0", "-0.0"], ["", "nan", "1e-400", "false"]),
        (Json, {"a": 1, "b": None}, ['{"b":null,"a":1.0}'], ['{"a":true,"b":null}', '{"a":1}']),
        (Json, "[1]", ["Here:\n```json\n[1]\n```"], ["```[2]``` ```[1]```", "[1] [2]", '["1"]']),
        (Json, {}, ["{}"], ["[]", '{"a":1}']),
        (Json, False, ["false"], ["0", "null"]),
    ],
)
def test_what_passes(kind, expected, right, wrong):
    assert [a for a in right + wrong if grade(kind, expected, a).passed] == right


@pytest.mark.parametrize("separator", [" ", ",", ", ", "\n", " or "])
@pytest.mark.parametrize("lead", ["", "Answer: "])
def test_a_list_of_numbers_is_no_answer(separator, lead):
    answer = lead + separator.join(map(str, range(40, 45)))
    passing = [n for n in range(40, 45) if grade(Numeric, n, answer).passed]
    assert passing == ([40] if lead and separator == "\n" else [])


@pytest.mark.parametrize(
    ("kind", "expected", "answer", "options"),
    [
        (Exact, "Straße", "STRASSE", {"ignore_case": True}),
        (Exact, ["Lima", "Ciudad de los Reyes"], "Lima", {"any_of": True}),
        (Exact, "['U.S.', 'USA']", "USA", {"any_of": True}),
        (Exact, [], "unanswerable", {"any_of": True}),
        (Contains, ["red", "blue"], "It is blue.", {"any_of": True}),
        (Json, [{"a": 1}, {"a": 2}], '{"a": 2}', {"any_of": True}),
        (Exact, "the U.S. Army, 1,000 men", "US army 1000 men.", {"normalize": True}),
        (Regex, "^yes", "Yes", {"ignore_case": True}),
        (Exact, "B", "<a>A</a> or rather <a> B </a>", {"extract": "<a>(.*?)</a>"}),
        (Numeric, 3.14, "3.15", {"tolerance": 0.01}),
        (Numeric, -200, "-202", {"relative_tolerance": 0.01}),
        (Numeric, 1234.5, "1.234,5", {"decimal": ","}),
        (Json, {"a": 1}, '{"a": 1, "b": 2}', {"extra_keys": True}),
        (Json, [1, [2, 3], 1], "[[3, 2], 1, 1]", {"ignore_order": True}),
    ],
)
def test_each_option_changes_the_grade(kind, expected, answer, options):
    assert grade(kind, expected, answer, **options).passed
    assert not grade(kind, expected, answer).passed
    assert fitness(kind, **options).describe() != fitness(kind).describe()


def test_options_go_no_further_than_they_say():
    assert not grade(Numeric, 3.14, "3.1501", tolerance=0.01).passed
    assert not grade(Json, [1, 1, 2], "[1, 2, 2]", ignore_order=True).passed
    assert not grade(Json, [1, 0], "[false, true]", ignore_order=True).passed
    assert not grade(Exact, "B", "B", extract="<a>(.*)</a>").passed
    assert not grade(Numeric, [2, -2], "2 or -2", any_of=True).passed
    for expected, answer in [("-5", "5"), ("3.5", "35"), ("C++", "C"), ("A", "the"), ("?", "")]:
        assert not grade(Exact, expected, answer, normalize=True).passed
    assert not grade(Contains, "red", "red green blue", max_length=10).passed


def test_partial_credit_counts_the_parts_that_are_right():
    assert grade(Contains, ["a", "b", "c", "d"], "a b c").score == 0.75
    assert grade(Exact, "the red fox", "red hen", normalize=True).score == 0.5
    assert grade(Json, {"a": 1, "b": [1, 2, 3]}, '{"a": 1}').score == 0.25
    assert grade(Json, {"a": 1, "b": [1, 2, 3]}, '{"a": 1, "b": [1, 2, 4]}').score == 0.75


@pytest.mark.parametrize(
    ("kind", "expected", "answer", "words"),
    [
        (Exact, "Paris", "paris", "letter case"),
        (Exact, "Paris", "It is Paris", "nothing else"),
        (Exact, "x" * 300 + "a" + "x" * 300, "x" * 601, "After 300 equal characters"),
        (Numeric, 10, "12", "2 too high"),
        (Json, {"a": [{"b": 1}]}, '{"a": [{"b": true}]}', "$.a[0].b should be 1, not true"),
    ],
)
def test_feedback_names_the_fault(kind, expected, answer, words):
    assert words in grade(kind, expected, answer).feedback


HOSTILE = {
    "digits": "9" * 1_000_000,
    "exponent": "1e999999999999",
    "infinite": "1e999",
    "nan": "NaN",
    "deep": "[" * 100_000 + "]" * 100_000,
    "surrogate": "\ud800",
    "marks": "answer: " * 100_000,
    "boxes": r"\boxed{\text{" * 100,
    "keys": '{"' + "k" * 1_000_000 + '": 1}',
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_answer_fails_with_short_feedback(kind, name):
    result = grade(kind, "42", HOSTILE[name])
    assert not result.passed
    result.feedback.encode()


@given(st.text('0123456789.,-e/= \n{}[]"`$#', max_size=20), st.sampled_from(KINDS))
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
def test_any_answer_gets_a_grade(answer, kind):
    assert grade(kind, "1", answer).feedback


def test_a_pattern_that_backtracks_for_ever_fails_the_answer(monkeypatch):
    monkeypatch.setattr(matching, "REGEX_SECONDS", 0.05)
    assert "too long" in grade(Regex, "^(a|aa)+$", "a" * 80 + "b").feedback
    assert "too long" in grade(Exact, "a", "a" * 80 + "b", extract="^(a|aa)+$").feedback


@pytest.mark.parametrize(
    ("kind", "expected", "words"),
    [
        *[(kind, None, "no expected value") for kind in KINDS],
        (Contains, ["a", ""], "empty"),
        (Regex, "(", "not a regular expression"),
        (Numeric, "many", "not a number"),
        (Numeric, "1,5", 'decimal = ","'),
        (Numeric, [1, 2], "any_of = true"),
        (Numeric, True, "not a number"),
        (Numeric, float("inf"), "not a number"),
        (Json, "{'a': 1}", "not valid JSON"),
        (Json, [float("nan")], "not valid JSON"),
    ],
)
def test_a_task_that_cannot_be_graded_is_refused(kind, expected, words):
    with pytest.raises(InputError, match=words):
        fitness(kind).check_task(Task("t", "question", expected))


def test_a_bad_extract_pattern_is_a_config_error():
    with pytest.raises(InputError, match=r"fitness\.extract.*not a regular expression"):
        fitness(Exact, extract="(")


@pytest.mark.parametrize(
    ("weights", "threshold", "passed", "score"),
    [((1, 1), None, False, 0.5), ((3, 1), 0.75, True, 1), ((1, 0), None, True, 1)],
)
def test_promptfoos_weights_and_threshold_count(weights, threshold, passed, score):
    parts = [{"type": "starts-with", "value": "Li"}, {"type": "not-word-count", "value": 1}]
    parts = [part | {"weight": weight} for part, weight in zip(parts, weights, strict=True)]
    result = grade(
        Promptfoo, {"type": "assert-set", "assert": parts, "threshold": threshold}, "Lima"
    )
    assert (result.passed, result.score) == (passed, score)


@pytest.mark.parametrize(
    ("cell", "right", "wrong"),
    [
        ("Lima", "Lima", "Lima."),
        ("python", "python", "Python"),
        ("icontains-all: a, b", "B A", "A"),
        ("levenshtein(1):Lima", "Lime", "Limes"),
        ("is-json", "[1]", "So [1]"),
        ("contains-json", 'So {"a": 1}', "So {a}"),
        ("not-regex:^Sorry", "Lima", ""),
    ],
)
def test_promptfoos_cells(cell, right, wrong):
    assert [grade(Promptfoo, cell, answer).passed for answer in (right, wrong)] == [True, False]


def test_a_worked_example_is_one_that_would_pass():
    task = Task("t", "question", "B")
    assert fitness(Exact).worked_example(task) == ("question", "B")
    assert fitness(Exact, extract="Answer: (.)").worked_example(task) is None
    assert fitness(Regex).worked_example(task) is None
