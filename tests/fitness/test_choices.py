"""A reply passes for the one choice that it makes, however the file gives its choices."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metaopt.config import TasksConfig
from metaopt.errors import InputError
from metaopt.fitness.multiple_choice import Choice
from metaopt.fitness.reading.choices import choice_in
from metaopt.fitness.reading.marks import Unsure
from metaopt.records import Task
from metaopt.tasks import tasks_from_rows

CITIES = {"A": "Cusco", "B": "Lima", "C": "Lima Norte", "D": "Zone A"}


def read(reply, choices=CITIES):
    try:
        return choice_in(reply.replace("⏎", "\n"), choices)
    except Unsure:
        return None


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" ¦ ")]


CHOSEN = {
    "B": r"""B ¦ b ¦ (b) ¦ B. ¦ **B** ¦ B) Lima ¦ B. Lima ¦ Option B ¦ \boxed{\text{B}} ¦ lima. ¦ Ｂ
        A careful reading shows that it is B ¦ I think B. ¦ Not A, but B. ¦ {"answer": "B"}
        A is tempting. The answer is (B), because A and C lie inland. ¦ 答案是B ¦ Antwort: B
        A) no⏎B) yes⏎C) no⏎Answer: B ¦ B⏎⏎A) is inland.⏎C) is a district. ¦ It is Lima, not Cusco.
        The answer is A.⏎Wait, it is B. ¦ A is old, and B is correct. ¦ Answer: A city, namely B
        The capital is Lima. ¦ Cusco was once. So it is Lima. ¦ <answer>B</answer> ¦ Answer:⏎B
        A is inland and C is a district, so I choose B. ¦ B, because A is inland
        The answer is b ¦ A and C are inland, so B. ¦ A) Cusco is old.⏎B) Lima is correct.
        Answer: B⏎⏎A: Cusco is inland.⏎C: a district. ¦ Correct answer: B⏎Incorrect answer: A
        {"choice": "B", "why": "A is inland"} ¦ Answer: B. Actually, A is a common mistake.
        Let's look at option A first. It is inland, so B. ¦ Let's go with B. ¦ I'd say B here
        Q: Which?⏎A: B""",
    "A": "A ¦ A. ¦ The answer is A because it is old. ¦ A is correct. ¦ It must be A",
    "C": "Lima Norte ¦ The answer is Lima Norte.",
    "D": "Zone A ¦ It lies in zone A. ¦ D. Zone A",
    None: r"""A or B ¦ A, B, C, D ¦ Answer: B or C ¦ The answer is (B) and (C). ¦ B/C ¦ It is not B.
        A. Cusco⏎B. Lima⏎C. Lima Norte ¦ A⏎B ¦ B. Cusco ¦ Cusco or Lima ¦ A careful reading fails.
        \boxed{A} or \boxed{B} ¦ A and B are correct ¦ E ¦ 1 ¦ It is 20 °C ¦ B is wrong.
        Answer: B, or maybe C ¦ It could be A. Or it could be B. ¦ I do not know.
        A (Cusco) or B (Lima) ¦ Answer: A) Cusco, B) Lima ¦ The answer is A. Cusco or B. Lima
        We can eliminate A. ¦ A is unlikely. ¦ Let's look at option A first ¦ Consider option A.
        Option A says that it is inland ¦ So let me check whether A is correct. ¦ What about Lima?
        If A is correct, it lies inland. ¦ First, I will examine (A). ¦ Starting with A:""",
}


def test_a_reply_makes_one_choice_or_none():
    wanted = {reply: letter for letter, text in CHOSEN.items() for reply in cases(text)}
    assert {reply: read(reply) for reply in wanted} == wanted


def test_numbers_as_choices_are_read_whole():
    numbers = {"A": "4", "B": "42", "C": "4.2"}
    assert [read(reply, numbers) for reply in ("42", "It is 4.", "420")] == ["B", "A", None]


@given(st.lists(st.sampled_from([*"ABa(). \n_*", "Answer:", "Lima", r"\boxed{", "}"]), max_size=12))
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
def test_any_reply_is_read_without_an_error(pieces):
    assert read("".join(pieces)) in (*CITIES, None)


def tasks(rows, **config):
    columns = {"choices": "choices"} | config.pop("columns", {})
    rows = [{"input": f"Capital {n}?"} | row for n, row in enumerate(rows)]
    return tasks_from_rows(rows, TasksConfig(columns=columns, **config), "rows")


@pytest.mark.parametrize(
    ("choices", "keys"),
    [
        (["Cusco", "Lima"], [0, 1]),
        (["Cusco", "Lima"], ["1", "2"]),
        (["Cusco", "Lima"], ["Cusco", "Lima"]),
        (["A)Cusco", "B)Lima"], ["a", "(B)"]),
        ("['Cusco' 'Lima']", [0.0, 1.0]),
        ("A) Cusco B) Lima", ["A", "B"]),
        ({"text": ["Cusco", "Lima"], "label": ["1", "2"]}, ["1", "2"]),
        ([{"label": "A", "text": "Cusco"}, {"label": "B", "text": "Lima"}], ["A", "B"]),
        ({"a": "Cusco", "b": "Lima", "c": ""}, ["a", "b"]),
    ],
)
def test_the_agent_sees_lettered_choices_and_the_key_becomes_a_letter(choices, keys):
    first, second = tasks({"choices": choices, "expected": key} for key in keys)
    assert (first.input, first.expected) == ("Capital 0?\nA. Cusco\nB. Lima", "A")
    grades = [Choice().grade_replies(task, ["Lima"], "train", None) for task in (first, second)]
    assert [asyncio.run(grade).passed for grade in grades] == [False, True]


def test_an_input_that_names_the_choices_gets_them_as_they_are():
    rows = [{"choices": ["Cusco", "Lima"], "expected": 0}]
    [task] = tasks(rows, columns={"input": ["input", "choices"]})
    assert task.input == {"input": "Capital 0?", "choices": ["Cusco", "Lima"]}


def test_a_key_that_could_mean_two_choices_is_not_guessed():
    rows = [{"choices": ["2", "1", "0"], "expected": 1}]
    with pytest.raises(InputError, match='choice_by = "text" or "index from 0" or "index from 1"'):
        tasks(rows)
    assert tasks(rows, choice_by="index from 1")[0].expected == "A"
    with pytest.raises(InputError, match="row 2: the expected value 7 names none of the 2"):
        tasks({"choices": ["x", "y"], "expected": key} for key in (0, 7))


def test_choices_may_be_in_the_question_but_not_out_of_the_agents_sight():
    task = Task("t", "Capital?\n(A) Cusco\n(B) Lima", "(B)")
    assert asyncio.run(Choice().grade_replies(task, ["lima"], "train", None)).passed
    with pytest.raises(InputError, match="would not see"):
        Choice().check_task(Task("t", "Capital?", "B", extra={"choices": ["Cusco", "Lima"]}))
