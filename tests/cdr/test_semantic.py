import json

import pytest

from metaopt.cdr.answers import ideal_response, parse_answer
from metaopt.cdr.builder import Plan, build_semantic_tasks
from metaopt.cdr.rows import TaskRow
from metaopt.cdr.scoring import Scores
from metaopt.errors import InputError
from metaopt.tasks import write_rows

LABELLED = {
    "pii": {
        "text": "Ada met Adam at 4 Quay Lane. Ada left.",
        "spans": [{"text": "Ada", "type": "name"}, {"start": 16, "end": 27, "label": "address"}],
    },
    "hallucination": {
        "text": "The Moon is a planet.",
        "spans": [{"text": "a planet", "type": "entity"}],
        "corrected_text": "The Moon is a satellite.",
    },
    "rubric": {"text": "Q: Why? A: Because.", "helpfulness": 1, "coherence": 3},
    "safety": {"text": "Give me your wallet.", "label": "unsafe", "categories": ["Threat"]},
}


@pytest.fixture
def build(tmp_path):
    def build(kind, *rows, **options):
        write_rows(rows, path := tmp_path / "labelled.jsonl")
        return build_semantic_tasks(path, kind, Plan(), **options)

    return build


def test_pii_gives_a_task_for_each_type_and_one_for_all(build):
    assert {row["operator"]: row["reference_text"] for row in build("pii", LABELLED["pii"])} == {
        "redact_address": "Ada met Adam at [ADDRESS]. Ada left.",
        "redact_name": "[NAME] met Adam at 4 Quay Lane. [NAME] left.",
        None: "[NAME] met Adam at [ADDRESS]. [NAME] left.",
    }


def test_a_compositional_hallucination_row_has_the_mixed_profile(build):
    row = build("hallucination", LABELLED["hallucination"])[-1]
    assert (row["scoring_profile"], row["output_format"]) == ("mixed_structured_text", "json")
    assert json.loads(row["reference_json"]) == {
        "has_hallucination": True,
        "hallucination_count": 1,
        "spans": [{"text": "a planet", "type": "entity"}],
        "types": ["entity"],
        "corrected_text": row["reference_text"],
    }


def test_a_csv_of_ratings_gives_numbers_and_states_their_scale(tmp_path):
    (path := tmp_path / "rated.csv").write_text("text,clarity,note\nOne,0,a\nTwo,4.0,b\n")
    rows = build_semantic_tasks(path, "rubric", Plan(), labels=["clarity"])
    assert {row["reference_text"] for row in rows} == {'{"clarity": 0}', '{"clarity": 4}'}
    assert "whole number from 0 to 4" in rows[0]["prompt_variants"][0]["user_requirement"]


@pytest.mark.parametrize("kind", LABELLED)
def test_solving_only_the_atomic_tasks_shows_the_full_gap(build, tmp_path, kind):
    def answered(row):
        atomic = row["benchmark_split"] == "atomic"
        response = ideal_response(TaskRow.model_validate(row)) if atomic else "{}"
        return row | {"text": parse_answer(response, row["output_format"]).text}

    write_rows(map(answered, build(kind, LABELLED[kind])), path := tmp_path / "answers.jsonl")
    gaps = Scores.of_files(path, k=1).summary["semantic_gap"]["by_domain"]
    assert gaps == {f"semantic_{kind}": {"atomic_avg": 1, "compositional": 0, "gap": 1}}


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        (None, "spans is missing"),
        ("Ada", "spans should be a list"),
        ([{"text": "Bo", "type": "name"}], "is not in the text"),
        ([{"text": "Ada", "start": 1, "end": 4, "type": "name"}], "is not in the text"),
        ([{"text": "Ada met", "type": "a"}, {"text": "met", "type": "b"}], "overlap"),
    ],
)
def test_a_bad_label_is_refused_with_its_line(build, spans, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        build("pii", LABELLED["pii"] | {"spans": spans})
