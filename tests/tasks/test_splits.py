import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metaopt.config import TasksConfig
from metaopt.errors import InputError
from metaopt.records import SPLITS
from metaopt.tasks import load_splits, read_tasks, split_tasks, tasks_from_rows

CONFIG = TasksConfig()
PLAIN = [{"id": f"p{i}", "input": f"plain {i}"} for i in range(30)]

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
related = st.lists(
    st.fixed_dictionaries(
        {"input": st.text("aAb ", max_size=4).map("q{}".format)},
        optional={"group": st.integers(0, 8)},
    ),
    max_size=25,
).map(lambda rows: [{"id": f"r{i}", **row} for i, row in enumerate(rows)])


def tasks(rows, **config):
    return tasks_from_rows(rows, TasksConfig(**config), "rows")


def split_of(rows, **config):
    splits = split_tasks(tasks(rows), TasksConfig(**config))
    return {task.id: name for name, part in zip(SPLITS, splits, strict=True) for task in part}


def three_files(folder, **rows):
    for name in SPLITS:
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows[name])))
    return TasksConfig(**{name: folder / f"{name}.jsonl" for name in SPLITS})


def test_columns_can_be_mapped_and_combined():
    row = {"Question": "q", "Back Ground": "b", "gold": 0, "note": "n"}
    [task] = tasks([row], columns={"input": ["question", "back_ground"], "expected": "Gold"})
    assert task.input == {"question": "q", "back_ground": "b"}
    assert (task.expected, task.extra) == (0, {"note": "n"})


def test_an_answer_column_named_group_is_not_a_group():
    [task] = tasks([{"input": "q", "group": "a"}], columns={"expected": "group"})
    assert (task.expected, task.group) == ("a", None)


def test_ids_come_from_the_content_in_any_format(tmp_path):
    (tmp_path / "t.csv").write_text("input,expected\nother,1\n12,3\n")
    assert (
        read_tasks(tmp_path / "t.csv", CONFIG)[1].id == tasks([{"input": 12, "expected": 3}])[0].id
    )


def test_ids_stay_as_typed():
    rows = [{"id": name, "input": "q"} for name in ("007", 7, 0, 2.0)]
    assert [task.id for task in tasks(rows)] == ["007", "7", "0", "2"]


def test_a_repeated_row_counts_once_and_is_named(caplog):
    rows = [{"input": "q", "note": note} for note in "aba"]
    assert [task.extra["note"] for task in tasks(rows)] == ["a", "b"]
    assert "rows, row 3 repeats rows, row 1" in caplog.text


@pytest.mark.parametrize(
    ("rows", "columns", "words"),
    [
        ([], {}, "holds no tasks"),
        ([{"question": "q"}], {}, "row 1: no column 'input' among .'question'"),
        ([{"input": "q"}], {"expected": "gold"}, "no column 'gold'"),
        ([{"input": "q"}, {"input": " ", "expected": 1}], {}, "row 2: the input is empty"),
        ([{"input": "a", "id": 1}, {"input": "b", "id": "1"}], {}, "row 2: the id '1'.*row 1"),
        ([{"input": "q", "split": "eval"}], {}, "row 1: the split is 'eval'"),
        ([{"input": object()}], {}, "row 1: .*JSON"),
        (["q"], {}, "row 1: each row should be an object"),
    ],
)
def test_bad_rows_are_refused_with_their_place(rows, columns, words):
    with pytest.raises(InputError, match=words):
        tasks(rows, columns=columns)


@seeded
@given(related, st.randoms())
def test_order_never_matters(rows, random):
    rows = PLAIN + rows
    shuffled = random.sample(rows, len(rows))
    assert split_tasks(tasks(shuffled), CONFIG) == split_tasks(tasks(rows), CONFIG)


@seeded
@given(related, st.lists(st.integers(0, 12), max_size=10))
def test_new_rows_move_no_old_one(rows, groups):
    new = [{"id": f"n{i}", "input": f"new {i}", "group": g} for i, g in enumerate(groups)]
    assert split_of(PLAIN + rows).items() <= split_of(new + PLAIN + rows).items()


@seeded
@given(related)
def test_every_task_lands_once_with_its_relatives(rows):
    splits = split_tasks(tasks(PLAIN + rows), CONFIG)
    assert sum(map(len, splits)) == len(PLAIN + rows)
    home = {task.id: (index, task.group) for index, part in enumerate(splits) for task in part}
    seen = {}
    for row in rows:
        for key in (tuple(row["input"].lower().split()), row.get("group", row["id"])):
            assert seen.setdefault(key, home[row["id"]]) == home[row["id"]]


def test_the_shares_are_met_and_the_hash_never_changes():
    chosen = list(split_of([{"input": i} for i in range(3000)]).values())
    assert [chosen.count(name) for name in SPLITS] == [1163, 904, 933]


def test_a_new_val_share_leaves_the_test_split_alone():
    before, after = split_of(PLAIN), split_of(PLAIN, val_share=0.5)
    assert before != after
    assert all((before[name] == "test") == (after[name] == "test") for name in before)


def test_a_stated_split_is_kept_and_draws_its_group_along():
    stated = ["Training", "dev", " VALIDATION", "held-out"]
    rows = [{"id": i, "input": i, "split": split, "group": i} for i, split in enumerate(stated)]
    chosen = split_of([*rows, {"id": 4, "input": 4, "group": 3}])
    assert [chosen[str(i)] for i in range(5)] == ["train", "val", "val", "test", "test"]


def test_three_files_may_each_count_from_one(tmp_path):
    config = three_files(tmp_path, **{name: [{"id": 1, "input": name}] for name in SPLITS})
    assert [part[0].id for part in load_splits(config)] == ["train-1", "val-1", "test-1"]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"input": {"b": " X  y", "a": 1}}, r"train\.jsonl.*test\.jsonl.*same input"),
        ({"input": "new", "group": "g"}, r"train\.jsonl.*test\.jsonl.*group 'g'"),
        ({"input": "new", "split": "train"}, "marked train"),
    ],
)
def test_a_leak_between_the_users_own_splits_is_refused(tmp_path, row, words):
    train = [{"input": {"a": 1, "b": "x\ny"}, "group": "g"}]
    with pytest.raises(InputError, match=words):
        load_splits(three_files(tmp_path, train=train, val=[{"input": "v"}], test=[row]))


def test_an_empty_split_is_refused():
    with pytest.raises(InputError, match=r"val split is empty \(1 train, 0 val, 1 test\)"):
        split_of([{"input": name, "split": name} for name in ("train", "test")])


@pytest.mark.parametrize("size", [3, 4, 10])
def test_a_small_file_fills_every_split_in_any_order(size):
    for file in range(60):
        rows = [{"id": i, "input": f"{file} {i}"} for i in range(size)]
        assert set(split_of(rows).values()) == set(SPLITS)
        assert split_of(rows) == split_of(rows[::-1])


def test_a_small_file_keeps_its_stated_splits():
    for file in range(60):
        rows = [{"id": i, "input": f"{file} {i}"} for i in range(4)]
        chosen = split_of([rows[0] | {"split": "train"}, rows[1] | {"split": "train"}, *rows[2:]])
        assert chosen["0"] == chosen["1"] == "train"


@pytest.mark.parametrize(("given", "drawn"), [("test", "val"), ("val", "test")])
def test_a_missing_split_is_drawn_from_train_and_stays_put(tmp_path, given, drawn):
    def ids(train):
        config = three_files(tmp_path, train=train, val=[{"input": "v"}], test=[{"input": "t"}])
        splits = load_splits(config.model_copy(update={drawn: None}))
        assert len(getattr(splits, given)) == 1
        assert sum(map(len, splits)) == len(train) + 1
        assert {task.split for task in getattr(splits, drawn)} == {drawn}
        return {task.id for task in getattr(splits, drawn)}

    assert set() < ids(PLAIN[:20]) < ids(PLAIN[::-1])


@pytest.mark.parametrize("keys", [(), ("val", "test"), ("file", "test")])
def test_the_config_names_one_file_or_a_train_file(keys):
    with pytest.raises(InputError, match="either `file`, or `train`"):
        load_splits(TasksConfig(**dict.fromkeys(keys, "t.csv")))
