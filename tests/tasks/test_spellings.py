"""Spellings of one question share a split, and tasks that only look alike do not."""

import random
from itertools import product

import pytest

from metaopt.config import TasksConfig
from metaopt.errors import InputError
from metaopt.tasks import split_tasks, tasks_from_rows
from metaopt.tasks.splits import gist, join_spellings

CONFIG = TasksConfig()
OTHERS = [{"id": f"o{n}", "input": f"count to {n}", "expected": n} for n in range(30)]
QUESTION = "What is the capital of São Tomé, the island state?"


def listed(rows):
    return split_tasks(tasks_from_rows(rows, CONFIG, "rows"), CONFIG)


def placed(rows, earlier=dict):
    """Each task's split and group, by id."""
    splits = join_spellings(listed(rows), earlier)._asdict()
    return {task.id: (name, task.group) for name, part in splits.items() for task in part}


def spellings(questions=20):
    forms = ("Who wrote volume {}?", "who wrote volume {}", "Please: who wrote volume {}!")
    return [
        {"id": f"{n}-{k}", "input": form.format(n), "expected": f"author {n}"}
        for n in range(questions)
        for k, form in enumerate(forms)
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        "what is the capital of Sao Tome the island state",
        "“What’s the capital of São Tomé – the island state ?”",
        "Ｗhat is the capi\u200btal of São Tomé, the island-state??",
        "Waht is the capitol of São Tomé, the island state?",
        "Hi, what is the capital of São Tomé, the island state? Thanks!",
        "Could you tell me the capital of São Tomé, the island state, for me?",
        "Quick one: what is capital of São Tomé, the islandstate?",
    ],
)
def test_a_spelling_joins_its_question(spelling):
    pair = [
        {"id": n, "input": text, "expected": "x"} for n, text in enumerate([QUESTION, spelling])
    ]
    found = placed(OTHERS + pair)
    assert found["0"] == found["1"]
    assert found["0"][1]


NAMES = ["".join(letters) for letters in product("bcd", "aeo", "lnr", "kt")]
LONG = "You are a support agent. Read the ticket below with care, and answer with one label. {}"


@pytest.mark.parametrize(
    "inputs",
    [
        [f"What is {a} {sign} {b}?" for a, sign, b in product((1, 1.5, 15, -1), "+-*", (2, 3))],
        [LONG.format(f"Order {n} is late.") for n in range(1000, 1040)],
        [LONG.format(f"The parcel for {name} is late.") for name in NAMES],
        [f"{who} says the {what} broke" for who, what in product(NAMES[:6], ("lamp", "sofa"))],
        ["Decode: " + " ".join(signs) + " end" for signs in product((".", "-.", ".."), repeat=3)],
        ["".join(brackets) for brackets in product("([<", repeat=3)],
        [" and ".join(values) for values in product(("true", "not true", "false"), repeat=3)],
        ["sort a", "sort b", "sort names", "sort dates", "add a", "add b"],
        ["Write a poem on rain", *(f"Write a poem on rain {n}" for n in range(5))],
    ],
    ids=["sums", "numbers", "names", "grid", "morse", "brackets", "logic", "short", "numbered"],
)
@pytest.mark.parametrize("expected", ["one label", None])
def test_tasks_that_share_a_template_and_a_label_stay_apart(inputs, expected):
    splits = listed([{"input": text, "expected": expected} for text in inputs])
    assert join_spellings(splits, dict) == splits


def test_only_the_spellings_move_and_their_order_never_matters():
    rows = OTHERS + spellings()
    found = placed(rows)
    assert len({found[row["id"]] for row in spellings()}) == 20
    assert found.items() >= placed(OTHERS).items()
    assert found == placed(random.Random(0).sample(rows, len(rows)))


def test_a_new_spelling_goes_to_the_task_that_a_run_has_placed():
    first = spellings()[::3]
    before = placed(first)
    earlier = {gist(row["input"]): before[row["id"]][0] for row in first}
    after = placed(spellings(), lambda: earlier)
    assert all(after[name][0] == split for name, (split, _) in before.items())


def test_a_spelling_leaves_the_test_split_that_the_user_gave_it(caplog):
    rows = [
        row | {"split": split} for row, split in zip(spellings(), ("test", "train"), strict=False)
    ]
    assert placed(OTHERS + rows)["0-0"][0] == "train"
    assert "Moved 1 task" in caplog.text and "task 0-0" in caplog.text


def test_one_question_cannot_fill_three_splits():
    with pytest.raises(InputError, match="spellings of one question count as one task"):
        placed(spellings(1))
