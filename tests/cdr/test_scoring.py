import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from metaopt.cdr.answers import extract_json, parse_answer
from metaopt.cdr.scoring import Scores
from metaopt.cli import main

VECTORS = Path(__file__).with_name("vectors")
PREDICTIONS = VECTORS / "cdr-predictions.jsonl"
EXPECTED = json.loads((VECTORS / "cdr-expected.json").read_text())
ROWS = [json.loads(line) for line in PREDICTIONS.read_text().splitlines()]
ROW = {"instance_id": "a", "input_text": "x y", "reference_status": "KEEP", "reference_text": "x"}


def assert_holds(actual, expected, place=""):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(actual[key], value, f"{place}/{key}")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=1e-12), place
    else:
        assert actual == expected, place


def command(*arguments):
    return CliRunner().invoke(main, ["cdr", "score", *map(str, arguments)])


@pytest.fixture
def score(tmp_path):
    def score(rows, **options):
        path = tmp_path / "predictions.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return Scores.of_files(path, **options)

    return score


def test_the_summary_equals_the_official_scorers():
    summary = json.loads(command(PREDICTIONS, "--json").stdout)
    assert_holds(summary, EXPECTED["summary"])
    assert_holds(summary, {key: EXPECTED[key] for key in ("semantic_gap", "core_average_rs_at_k")})


def test_every_variant_instance_and_group_equals_the_official_scorers():
    details = json.loads(command(PREDICTIONS, "--details").stdout)
    assert details["order_groups"] == EXPECTED["order_groups"]
    for actual, expected in zip(details["variants"], EXPECTED["variants"], strict=True):
        assert_holds(actual, expected, expected["instance_id"])
    for actual, expected in zip(details["instances"], EXPECTED["instances"], strict=True):
        keys = ("instance_id", "rs", "rs_at_k", "rs_prompt0", "mean_rg")
        assert_holds(actual, {key: expected[key] for key in keys})


@pytest.mark.parametrize("setting", EXPECTED["other_settings"])
def test_other_values_of_k_and_seed_equal_the_official_scorers(setting):
    k, seed = (part.split("=")[1] for part in setting.split(","))
    details = json.loads(command(PREDICTIONS, "--details", "-k", k, "--seed", seed).stdout)
    details["rs_at_k"] = {row["instance_id"]: row["rs_at_k"] for row in details["instances"]}
    assert_holds(details, EXPECTED["other_settings"][setting])


@pytest.mark.parametrize("track", EXPECTED["per_track"])
def test_a_track_alone_equals_the_official_scorers(score, track):
    summary = score([row for row in ROWS if row["source_track"] == track]).summary
    overall = summary["overall"]
    assert_holds(
        summary | overall | {"mean_rs@k": overall["mean_rs_at_k"]}, EXPECTED["per_track"][track]
    )


def test_replies_are_read_as_the_official_runner_read_them():
    for row in ROWS:
        for variant in row["variant_predictions"]:
            answer = parse_answer(variant["raw_response"], row["output_format"])
            assert answer == (variant["predicted_status"], variant["predicted_clean_text"])


@pytest.mark.parametrize(
    ("variant", "rs"),
    [
        ({"clean_text": "x", "text": "no"}, 1),
        ({"predicted_clean_text": None, "output": "x"}, 1),
        ({"predicted_clean_text": "", "raw_response": "x"}, 0),
        ({"parsed_response": {"clean_text": "x"}, "raw_response": "no"}, 1),
        ({"raw_response": "x", "predicted_status": " keep "}, 1),
        ({"raw_response": "<clean_text>x</clean_text>"}, 0),
        ({"predicted_clean_text": "x", "prediction_error": "timeout"}, 0),
    ],
)
def test_a_row_may_hold_its_one_variant_under_any_official_name(score, variant, rs):
    assert score([ROW | variant]).summary["overall"]["mean_rs"] == rs


def test_without_a_profile_a_json_reference_is_scored_as_json(score):
    row = ROW | {"reference_text": '{"a": ["X", 1]}', "text": 'So: {"a": [1.0, " x"]}.'}
    [instance] = score([row]).instances
    assert (instance.rs, instance.mean_rg) == (1, None)


def test_only_required_slots_count_and_a_missing_one_voids_the_group(score):
    def group(required):
        shared = {"order_group_instance_id": "g", "required_slots_for_group_success": required}
        texts = {"front": "x", "middle": "wrong", "end": "x"}
        rows = [ROW | shared | {"order_slot": slot, "text": text} for slot, text in texts.items()]
        return score(rows, k=1).summary["ocs_at_k"]

    assert [group([]), group(["pre", "end"]), group(["pre", "swap_0_1"])] == [0, 1, None]


def test_stop_versus_full_run_tells_which_reference_an_answer_is_nearer(score):
    row = ROW | {"reference_status": "DROP", "reference_text": "abcd", "order_slot": "front"}
    variants = [{"text": text} for text in ("abcd", "abcd", "abc", "ab")]
    rows = [row | {"reference_text_full_run": "ab", "variant_predictions": variants}]
    assert score(rows).summary["stop_vs_full_run"] == {
        "pre": {
            "num_variants": 4,
            "closer_to_stop": 0.5,
            "closer_to_full": 0.25,
            "tied": 0.25,
            "mean_margin": 0.5,
            "median_margin": 1,
        }
    }


def test_results_are_broken_down_by_domain_and_recipe_length():
    summary = Scores.of_files(PREDICTIONS).summary
    rs = {row["instance_id"]: row["rs"] for row in EXPECTED["instances"]}
    for table, field in (("by_domain", "domain"), ("by_recipe_length", "recipe_length")):
        for name, means in summary[table].items():
            values = [rs[row["instance_id"]] for row in ROWS if str(row[field]) == name]
            assert means["mean_rs"] == pytest.approx(sum(values) / len(values))


def test_a_deeply_nested_reply_is_a_wrong_answer_and_no_crash(score):
    assert extract_json("[" * 100_000) is None
    row = ROW | {"reference_text": "[1]", "text": "[" * 900 + "]" * 900}
    assert score([row]).instances[0].rs == 0


def test_the_table_shows_names_from_the_file_as_text(tmp_path):
    path = tmp_path / "p.jsonl"
    path.write_text(json.dumps(ROW | {"text": "x", "domain": "\x1b]0;web"}))
    output = command(path, "-k", 1).stdout
    assert "100.0%" in output
    assert "\\x1b]0;web" in output


def test_several_files_are_scored_as_one(tmp_path):
    lines = PREDICTIONS.read_text().splitlines(keepends=True)
    (first := tmp_path / "a.jsonl").write_text("".join(lines[:37]))
    (second := tmp_path / "b.jsonl").write_text("".join(lines[37:]))
    assert_holds(json.loads(command(first, second, "--json").stdout), EXPECTED["summary"])


def test_a_task_file_is_not_taken_for_predictions():
    result = command(VECTORS / "cdr-tasks.jsonl")
    assert result.exit_code == 1
    assert "line 1: no answer: add `variant_predictions`" in result.stderr


def test_the_gaps_that_pandas_leaves_count_as_absent(score):
    gaps = dict.fromkeys(("order_slot", "order_group_instance_id", "recipe_length"), float("nan"))
    row = ROW | {"variant_predictions": [], "predicted_clean_text": "x", "valid_prediction": ""}
    summary = score([row | gaps]).summary
    assert (summary["overall"]["mean_rs"], summary["num_order_groups"]) == (1, 0)
