import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

from metaopt.cli import main

JUDGES = ["claude-haiku", "gemini-flash", "gpt-4o", "gpt-4o-mini"]
CELL, RESPONSE = ["item", "student", "criterion"], ["item", "student"]


def planted(items=80, judges=JUDGES, seed=0):
    """gemini-flash likes length, gpt-4o-mini likes its kin, and claude-haiku is lenient."""
    rng, rows = np.random.default_rng(seed), []
    for item in range(items):
        for student, skill in {"gpt-3.5": 0.2, "qwen3": 0.0, "llama3": -0.2}.items():
            truth, length = rng.normal(skill, 0.3), int(rng.integers(20, 400))
            for judge in judges:
                bias = {
                    "gemini-flash": (length - 210) / 400,
                    "gpt-4o-mini": 0.3 * (student == "gpt-3.5"),
                    "claude-haiku": 0.1,
                }.get(judge, 0)
                for criterion in ("accuracy", "tone"):
                    score = round(2 * np.clip(0.45 + truth + bias + rng.normal(0, 0.2), 0, 1)) / 2
                    rows.append((item, student, judge, criterion, score, length, int(truth > 0)))
    return pd.DataFrame(rows, columns=[*RESPONSE, "judge", "criterion", "score", "length", "truth"])


@pytest.fixture(scope="module")
def frame():
    return planted()


@pytest.fixture
def run(tmp_path):
    def run(table, *options, status=0, **csv):
        path = tmp_path / "scores.csv"
        path.write_text(table if isinstance(table, str) else table.to_csv(index=False, **csv))
        arguments = ["coeval", "stats", str(path), *(options or ["--json"])]
        done = CliRunner().invoke(main, [a for a in arguments if a], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output if status or options else json.loads(done.stdout)

    return run


def pingouin_icc(frame, judges):
    import pingouin

    wide = frame[frame.judge.isin(judges)].pivot_table("score", CELL, "judge").dropna()
    long = wide.reset_index(drop=True).reset_index().melt("index")
    return pingouin.intraclass_corr(long, "index", "judge", "value")["ICC"].iloc[-1]  # ICC(3,k)


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_icc_matches_pingouin_for_every_subset_despite_gaps_and_repeats(frame, run):
    table = pd.concat([frame.sample(frac=0.9, random_state=1), frame.head(30).assign(score=0.5)])
    found = run(table)
    assert found["icc"] == pytest.approx(pingouin_icc(table, JUDGES), abs=1e-9)
    assert len(found["subsets"]) == 11
    for subset in found["subsets"]:
        assert subset["icc"] == pytest.approx(pingouin_icc(table, subset["judges"]), abs=1e-9)


def test_a_stray_judge_does_not_decide_the_icc(frame, run):
    found = run(pd.concat([frame, frame.head(2).assign(judge="stray")]))
    assert (found["icc"], found["judges_left_out"]) == (run(frame)["icc"], {"stray": 2})


def test_length_bias_matches_scipy_and_finds_the_planted_judge(frame, run):
    bias = run(frame)["length_bias"]
    tables = {**dict(list(frame.groupby("judge"))), "ensemble": frame}
    for name, found in {**bias["judges"], "ensemble": bias["ensemble"]}.items():
        responses = tables[name].groupby(RESPONSE)[["length", "score"]].mean()
        oracle = stats.pearsonr(responses.length, responses.score)
        assert found["estimate"] == pytest.approx(oracle.statistic, abs=1e-9)
        assert (found["low"], found["high"]) == pytest.approx(
            oracle.confidence_interval(), abs=0.04
        )
    assert [j for j, found in bias["judges"].items() if found["low"] > 0.1] == ["gemini-flash"]


def test_spearman_regret_and_weights_match_scipy(frame, run):
    found = run(frame)
    by_judge = frame.pivot_table("score", RESPONSE, "judge")
    truth = frame.groupby(RESPONSE).truth.mean()
    each = {judge: stats.spearmanr(by_judge[judge], truth).statistic for judge in JUDGES}
    assert found["truth"]["judges"] == pytest.approx(each)
    assert found["truth"]["regret"] == pytest.approx(max(each.values()) - min(each.values()))
    assert found["truth"]["spearman"] == pytest.approx(stats.spearmanr(by_judge.T.mean(), truth)[0])
    tone = frame[frame.criterion == "tone"].groupby(RESPONSE).score.mean()
    assert found["truth"]["criteria"]["tone"] == pytest.approx(stats.spearmanr(tone, truth)[0])
    agreement = stats.spearmanr(by_judge).statistic.sum(0) - 1
    assert list(found["weights"].values()) == pytest.approx(agreement / agreement.sum())


def test_self_preference_is_told_from_a_better_student(frame, run):
    found = run(frame)["self_preference"]
    assert list(found) == ["gpt-4o", "gpt-4o-mini"]
    assert found["gpt-4o"]["low"] < 0 < found["gpt-4o"]["high"]
    assert found["gpt-4o-mini"]["low"] > 0.1


def test_the_recommended_panel_drops_noise_and_spans_vendors(frame, run):
    table = frame[frame.judge.isin(["claude-haiku", "gpt-4o"])]
    twin = table[table.judge == "gpt-4o"].assign(judge="o3")
    noise = twin.assign(judge="qwen3", score=np.random.default_rng(0).permutation(twin.score))
    found = run(pd.concat([table, twin, noise]))
    assert found["subsets"][0]["judges"] == ["gpt-4o", "o3"]
    assert found["recommended"]["judges"] == ["claude-haiku", "gpt-4o", "o3"]


def test_a_large_panel_is_narrowed_one_judge_at_a_time(run):
    found = run(planted(10, [f"j{n}" for n in range(14)]))
    assert sorted(len(subset["judges"]) for subset in found["subsets"]) == list(range(2, 15))


def test_spelling_and_order_change_nothing(frame, run):
    expected = run(frame)
    words = frame.assign(score=frame.score.map({1: "High", 0.5: "medium", 0: "LOW"}))
    assert run(words.sample(frac=1, random_state=0).rename(columns=str.title)) == expected
    assert run(frame.assign(judge=["Claude-Haiku ", *frame.judge[1:]])) == expected
    assert run(frame, sep=";", decimal=",") == expected
    grouped = run(frame.assign(length=[f"{10 * length:,}" for length in frame.length]))
    assert grouped["length_bias"]["ensemble"] == pytest.approx(expected["length_bias"]["ensemble"])


@pytest.mark.parametrize("rows", [1, 8, 100])
def test_what_is_undefined_is_null(frame, run, rows, recwarn):
    table = frame.head(rows).assign(score=0.1)
    found = run(table)
    assert found["icc"] is found["recommended"] is found["truth"]["spearman"] is None
    assert found["length_bias"]["ensemble"]["estimate"] is None
    assert "undefined" in run(table, "")
    assert not [warning for warning in recwarn if warning.category is RuntimeWarning]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,student,judge,score\n1,s,j,1", "no column 'criterion'"),
        ("item,student,judge,criterion,score\n1,s,j,c,good", "row 2: the score is 'good'"),
        ("item,student,judge,criterion,score\n1,s,j,c,inf", "row 2: the score is 'inf'"),
        ("item,student,judge,criterion,score\n1,s,j,c,1\n,s,j,c,1", "row 3: the item is empty"),
        ("item,student,judge,criterion,score\n,s,j,c,\n\n,s,j,c,1", "row 4: the item is empty"),
        ("item,student,judge,criterion,score\n1,s,j,c,", "every score is empty"),
        ("", "holds no rows"),
    ],
)
def test_bad_tables_are_refused_with_the_place(run, text, message):
    assert message in run(text, status=1)


def test_a_single_item_gives_no_interval(run):
    bias = run(planted(items=1))["length_bias"]["ensemble"]
    assert bias["estimate"] is not None
    assert (bias["low"], bias["high"]) == (None, None)


def test_lengths_with_three_decimals_are_not_taken_for_thousands(frame, run):
    logged = frame.assign(length=np.log(frame.length).round(3))
    responses = logged.groupby(RESPONSE)[["length", "score"]].mean()
    expected = stats.pearsonr(responses.length, responses.score).statistic
    assert run(logged)["length_bias"]["ensemble"]["estimate"] == pytest.approx(expected)
