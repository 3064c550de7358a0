import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from metaopt.cdr.fitness import Cdr, CdrOptions
from metaopt.config import Config, TasksConfig
from metaopt.errors import InputError
from metaopt.fitness.base import Case
from metaopt.tasks import write_rows

VECTORS = Path(__file__).with_name("vectors")
OFFICIAL = VECTORS / "cdr-tasks.jsonl"
ROWS = [json.loads(line) for line in OFFICIAL.read_text().splitlines()]
EXPECTED = json.loads((VECTORS / "cdr-expected.json").read_text())
REPLIES = {
    row["instance_id"]: [variant["raw_response"] for variant in row["variant_predictions"]]
    for row in map(json.loads, (VECTORS / "cdr-predictions.jsonl").read_text().splitlines())
}


def fitness_of(**options):
    return Cdr(CdrOptions(**options), VECTORS)


def tasks_of(fitness, path=OFFICIAL):
    return {task.id: task for task in fitness.read_tasks(path, TasksConfig())}


def grade(fitness, task, answers=None):
    """By default with the replies that the official scorer was given."""
    if answers is None:
        answers = [
            REPLIES[row["instance_id"]][i] for row in task.extra["rows"] for i in row["asked"]
        ]
    return asyncio.run(fitness.grade(Case(task, answers, "train", None)))


def test_under_rs_each_wording_is_a_task_graded_as_the_official_scorer_does():
    fitness = fitness_of(k=0)
    tasks = tasks_of(fitness)
    assert len(tasks) == len(EXPECTED["variants"])
    for variant in (v for v in EXPECTED["variants"] if v["valid_prediction"]):
        result = grade(
            fitness, tasks[f"{variant['instance_id']}#{variant['prompt_variant_index']}"]
        )
        assert result.passed == variant["recipe_success"] == (not result.feedback)
        if not result.passed and variant["refinement_gain"] is not None:
            assert result.score == pytest.approx(variant["refinement_gain"])


def test_rs_at_k_asks_the_wordings_that_the_official_scorer_samples():
    fitness = fitness_of(metric="rs_at_k", k=2, seed=7)
    official = EXPECTED["other_settings"]["k=2,seed=7"]["rs_at_k"]
    for name, task in tasks_of(fitness).items():
        assert len(fitness.inputs(task)) == 2
        assert official[name] in (None, grade(fitness, task).passed)


def test_ocs_at_k_grades_an_order_group_as_one_task():
    fitness = fitness_of(metric="ocs_at_k", tracks=["order_m", "order_f"])
    tasks = tasks_of(fitness)
    assert len(tasks) == len(EXPECTED["order_groups"])
    for group in EXPECTED["order_groups"]:
        task = tasks[group["order_group_instance_id"]]
        assert len(fitness.inputs(task)) == 3 * group["slot_count"]
        assert group["ocs_at_k"] in (None, grade(fitness, task).passed)


def test_no_answer_is_a_failure_and_not_left_out():
    fitness = fitness_of(metric="rs_at_k")
    result = grade(fitness, tasks_of(fitness)["v001"], ["", "", ""])
    assert not result.passed
    assert "the reply is empty" in result.feedback


def test_a_crash_counts_against_the_reports_tables():
    fitness = fitness_of()
    task = tasks_of(fitness)["v001#0"]
    solved = grade(fitness, task, [task.expected]).details
    tables = Cdr.breakdown([solved, fitness.details_without_answer(task)])
    assert tables["RS by track"] == tables["RG by track"] == {"atomic_m": 0.5}


def test_the_agent_sees_the_request_and_the_text_and_the_worked_example_passes():
    fitness = fitness_of(k=1)
    for task in tasks_of(fitness).values():
        given, answer = fitness.worked_example(task)
        keys = ["request", "text"] + ["output_format"] * (not answer.startswith("<status>"))
        assert list(json.loads(given)) == keys
        assert "_mapper" not in given
        assert grade(fitness, task, [answer]).score == 1


def test_the_breakdown_agrees_with_the_official_scorer():
    fitness = fitness_of(metric="ocs_at_k")
    details = [
        json.loads(json.dumps(grade(fitness, t).details)) for t in tasks_of(fitness).values()
    ]
    tables = Cdr.breakdown(details)
    assert tables["RS@K by track"]["agnostic_m"] == EXPECTED["per_track"]["agnostic_m"]["mean_rs@k"]
    assert set(tables["OCS@K by track"]) == {"order_m", "order_f"}
    assert tables["Atomic to compositional gap"]["semantic_hallucination"] == 0.5
    assert sum(tables["Share of failures"].values()) == pytest.approx(1)


@pytest.mark.parametrize("metric", ["rs", "ocs_at_k"])
def test_all_rows_of_a_document_stay_in_one_split(built, tmp_path, metric):
    nameless = [row | {"source_record_id": None, "base_sample_id": None} for row in built]
    write_rows(nameless, path := tmp_path / "tasks.jsonl")
    fitness = fitness_of(metric=metric)
    train, val, test = (
        {json.loads(given)["text"] for task in tasks for given in fitness.inputs(task)}
        for tasks in fitness.load_splits(TasksConfig(file=path))
    )
    assert min(map(len, (train, val, test))) > 20
    assert not (train & val or train & test or val & test)


def test_a_split_column_is_honoured(tmp_path):
    splits = ["Train", "validation", "test"]
    rows = [row | {"split": split} for row, split in zip(ROWS, splits, strict=False)]
    write_rows(rows, path := tmp_path / "tasks.jsonl")
    loaded = fitness_of(metric="rs_at_k").load_splits(TasksConfig(file=path))
    assert [[task.id for task in tasks] for tasks in loaded] == [["v001"], ["v002"], ["v003"]]


def test_a_text_in_two_files_under_two_names_is_refused(tmp_path):
    renamed = {"instance_id": "z", "source_record_id": "z", "base_sample_id": "z"}
    copy = ROWS[1] | renamed | {"input_text": ROWS[0]["input_text"]}
    paths = {split: tmp_path / f"{split}.jsonl" for split in ("train", "val", "test")}
    for path, row in zip(paths.values(), (ROWS[0], ROWS[2], copy), strict=True):
        write_rows([row], path)
    fitness = fitness_of()
    with pytest.raises(InputError, match="come from one document"):
        fitness.configure(Config(), fitness.load_splits(TasksConfig(**paths)))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"metric": "rs_at_k", "k": 4}, "Set k = 3"), ({"tracks": ["order"]}, "Choose among")],
)
def test_options_that_the_tasks_cannot_meet_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        tasks_of(fitness_of(**options))


def test_parquet_rows_with_json_columns_load_as_jsonl_does(tmp_path):
    flat = [
        {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in r.items()} for r in ROWS
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(flat), tmp_path / "test.parquet")
    assert tasks_of(fitness_of(), tmp_path) == tasks_of(fitness_of())


def test_the_dataset_loads_through_the_hugging_face_client(tmp_path):
    """From a cache laid out as the client leaves it, with the network off."""
    repo, commit = tmp_path / "datasets--lukahh--CDR-Bench", "a" * 40
    write_rows(ROWS, repo / "snapshots" / commit / "data/all.jsonl")
    write_rows(ROWS[:10], repo / "snapshots" / commit / "data/tracks/atomic_m.jsonl")
    write_rows([{"file": "all.jsonl"}], repo / "snapshots" / commit / "manifest.jsonl")
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    script = """
import pathlib
from metaopt.cli import main
from metaopt.config import Config, TasksConfig
from metaopt.cdr.fitness import Cdr, CdrOptions
fitness = Cdr(CdrOptions(dataset="lukahh/CDR-Bench", k=1), pathlib.Path())
print(sum(map(len, fitness.load_splits(TasksConfig()))))
main(["cdr", "fetch"], standalone_mode=False)
main(["cdr", "fetch", "nobody/nothing"])
"""
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    count, *lines = result.stdout.splitlines()
    assert (int(count), list(map(json.loads, lines))) == (64, ROWS)
    assert "Error: nobody/nothing: cannot download this dataset" in result.stderr
