import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from click.testing import CliRunner

from metaopt.cdr import OPERATORS, run_recipe
from metaopt.cdr.builder import Document, Plan, build_tasks, read_documents
from metaopt.cdr.builder.mining import mine_recipes, survey
from metaopt.cdr.builder.requests import step_sentence
from metaopt.cdr.builder.thresholds import calibrate, round_count, round_ratio
from metaopt.cdr.metrics import normalize
from metaopt.cdr.rows import CORE_TRACKS, TaskRow
from metaopt.cli import main

OFFICIAL = Path(__file__).with_name("vectors") / "cdr-tasks.jsonl"


def command(*arguments):
    return CliRunner().invoke(main, ["cdr", "build", *map(str, arguments)])


def rows_of(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_all_five_tracks_come_out_in_the_official_schema(built):
    fields = list(json.loads(OFFICIAL.read_text().splitlines()[0]))
    assert all(list(row) == fields for row in built)
    assert {row["benchmark_track"] for row in built} == set(CORE_TRACKS)
    assert 398 <= len({row["instance_id"] for row in built}) == len(built) <= 400


def test_every_reference_is_what_its_recipe_gives(built):
    for row in map(TaskRow.model_validate, built):
        result = run_recipe(row.input_text, row.recipe)
        assert (result.status, result.text) == (row.status, row.reference_text)
        if row.track == "order_f":
            mappers = [name for name in row.operator_sequence if name.endswith("_mapper")]
            assert row.reference_text_full_run == run_recipe(row.input_text, mappers).text


def test_order_changes_the_result_in_every_order_group(built):
    groups = defaultdict(list)
    for row in built:
        groups[row["order_group_instance_id"]].append(row)
    for rows in (rows for name, rows in groups.items() if name):
        assert len(rows) == {"order_m": 2, "order_f": 3}[rows[0]["benchmark_track"]]
        assert len({(r["reference_status"], normalize(r["reference_text"])) for r in rows}) > 1
        assert (
            len({(*sorted(r["operator_sequence"]), str(r["filter_params_by_name"])) for r in rows})
            == 1
        )


def test_echoing_the_input_solves_no_mapper_task_and_half_of_the_filter_tasks(built):
    echoed = defaultdict(list)
    for row in built:
        same = normalize(row["input_text"]) == normalize(row["reference_text"])
        echoed[row["benchmark_track"]].append(same and row["reference_status"] == "KEEP")
    assert not any(echoed["atomic_m"] + echoed["agnostic_m"])
    assert sum(echoed["atomic_f"]) / len(echoed["atomic_f"]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("plan", [{}, {"tasks": 90}, {"operators": ["words_num_filter"]}], ids=str)
def test_no_fixed_status_is_right_much_more_than_half_the_time_in_order_f(documents, plan):
    rows = build_tasks(read_documents(documents), Plan(tracks=["order_f"], **plan))
    drops = [row["reference_status"] == "DROP" for row in rows]
    assert len(rows) >= 90 and sum(drops) / len(rows) == pytest.approx(0.5, abs=0.05)
    assert {sum(drops[at : at + 3]) for at in range(0, len(rows), 3)} == {1, 2}


def test_requests_state_every_bound_and_no_code_name(built):
    for row in built:
        assert len({variant["style_id"] for variant in row["prompt_variants"]}) == 3
        for request in (variant["user_requirement"] for variant in row["prompt_variants"]):
            assert not re.search("_mapper|_filter|min_|max_", request)
            for name, params in row["filter_params_by_name"].items():
                stated = re.findall(r"at (?:least|most) ([\d.]+\d|\d)", request)
                bounds = set(OPERATORS[name].bounds(params)) - {0, float("inf")}
                assert set(map(float, stated)) == bounds


def test_every_operator_has_a_wording_of_its_own():
    assert len({step_sentence((name, None)) for name in OPERATORS}) == 33


def test_the_seed_alone_decides_the_rows(documents):
    first, again, other = (
        rows_of(command(documents, "--tasks", 30, "--track", "agnostic_m", "--seed", seed))
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_the_user_chooses_tracks_operators_length_and_style(documents):
    chosen = ["clean_phone_mapper", "remove_specific_chars_mapper", "clean_email_mapper"]
    options = [part for name in [*chosen, "words_num_filter"] for part in ("--operator", name)]
    options += ["--track", "order_f", "--max-length", 2, "--style", "concise_brief"]
    rows = rows_of(command(documents, *options))
    assert {row["recipe_length"] for row in rows} == {3}
    assert {v["style_id"] for row in rows for v in row["prompt_variants"]} == {"concise_brief"}
    for row in rows:
        mappers = [name for name in row["operator_sequence"] if name != "words_num_filter"]
        assert mappers == sorted(mappers, key=chosen.index)


def test_a_common_signature_is_a_recipe_and_a_rare_one_falls_back_to_its_anchor():
    parts = {"email": "a{}@b.cc", "ip": "1.2.3.{}", "path": "/a/b{}", "phone": "555-010{}"}
    counts = {"email ip": 5, "email ip path": 5, "email ip phone": 2, "path phone": 2}
    texts = [
        " ".join(parts[name].format(n) for name in names.split())
        for names, count in counts.items()
        for n in range(count)
    ]
    plan = Plan(operators=[f"clean_{name}_mapper" for name in parts])
    recipes = mine_recipes(survey([Document(text, text) for text in texts], plan), plan)
    assert {len(recipe.mappers): len(recipe.samples) for recipe in recipes} == {2: 7, 3: 5}


def test_thresholds_are_rounded_as_in_the_benchmark():
    counts = {0: 0, 1: 5, 12.5: 10, 17.5: 20, 75: 80, 125: 100, 1050: 1000, 10_500: 10_000}
    assert {value: round_count(value) for value in counts} == counts
    ratios = {0: 0.001, 0.00044: 0.0004, 0.0044: 0.004, 0.444: 0.44}
    assert {value: round_ratio(value) for value in ratios} == ratios


def test_a_threshold_for_short_texts_is_finer_when_rounding_would_keep_them_all():
    words = OPERATORS["words_num_filter"]
    assert calibrate(words, [5, 6, 6, 7, 7, 8]) == {"min_num": 6}
    assert calibrate(words, [20, 40, 44, 60]) == {"min_num": 40}


def test_a_folder_gives_its_text_files_cut_into_passages(tmp_path):
    folder, text = tmp_path / "docs", "A paragraph of words.\n\n" * 1000
    (folder / ".git").mkdir(parents=True)
    (folder / "long.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "logo.png").write_bytes(b"\x89PNG\0")
    for secret in (folder / ".git/config", folder / ".env", tmp_path / "key"):
        secret.write_text("secret")
    (folder / "link").symlink_to(tmp_path / "key")
    passages = read_documents(folder)
    assert "".join(passage.text for passage in passages) == text
    assert Counter((p.id, len(p.text) <= 10_000) for p in passages) == {("long.txt", True): 3}


def test_a_documents_id_split_and_group_reach_its_rows(tmp_path):
    (path := tmp_path / "docs.csv").write_text("ID;Body;Split;Group\nd1;Mail a@b.cc now;test;g\n")
    rows = rows_of(command(path, "--column", "body", "--track", "atomic_m"))
    assert {(row["source_record_id"], row["split"], row["group"]) for row in rows} == {
        ("d1", "test", "g")
    }


@pytest.mark.usefixtures("own_operators")
def test_a_plugin_adds_operators_to_build_with(documents, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(
        "from metaopt.cdr import register_mapper\n"
        "@register_mapper('shout_mapper', 'Write every letter as a capital.')\n"
        "def shout(text: str) -> str:\n    return text.upper()\n"
    )
    names = ["--operator", "shout_mapper", "--operator", "clean_email_mapper"]
    row = rows_of(command(documents, "--plugin", plugin, *names, "--track", "order_m"))[0]
    assert row["reference_text"] == row["input_text"].upper()
    assert "every letter as a capital" in row["prompt_variants"][0]["user_requirement"]


def test_a_text_that_no_answer_could_hold_is_left_out():
    documents = [Document(text, f"{text} a@b.cc") for text in ("Mail", "</CLEAN_TEXT>")]
    rows = build_tasks(documents, Plan(tracks=["atomic_m"], operators=["clean_email_mapper"]))
    assert {row["source_record_id"] for row in rows} == {"Mail"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--column", "body"], "no column 'body'"),
        (["--operator", "clean_emial_mapper"], "Did you mean"),
        (["--style", "terse"], "concise_brief"),
        (["--min-length", 4, "--max-length", 3], "--max-length is below"),
        (["--domain", "arxiv", "--track", "order_m"], "No order_m tasks: that track needs"),
        (["--domain", "arxiv", "--operator", "clean_ip_mapper"], "none of the chosen domains"),
    ],
)
def test_what_cannot_be_built_is_explained(documents, options, message):
    result = command(documents, *options)
    assert result.exit_code == 1
    assert message in result.stderr


def test_an_existing_file_is_replaced_only_when_forced(documents, tmp_path):
    (output := tmp_path / "tasks.jsonl").write_text("mine")
    options = ["-o", output, "--track", "atomic_f", "--tasks", 4, "--json"]
    assert command(documents, *options).exit_code == 1
    assert output.read_text() == "mine"
    assert json.loads(command(documents, *options, "--force").stdout)["atomic_f"]["tasks"] == 4
