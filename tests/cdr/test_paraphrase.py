import json
import re

import pytest
from click.testing import CliRunner
from support.provider import error, text_of

from metaopt.cli import main

CHECKS = ("equivalent", "same_order", "thresholds_stated", "no_code_names", "stands_alone")
RATINGS = ("clarity", "naturalness", "completeness", "voice")
GOOD = dict.fromkeys(CHECKS, True) | dict.fromkeys(RATINGS, 4)


def politely(request):
    return f"Please: {request}"


@pytest.fixture
def build(documents, provider, tmp_path):
    (config := tmp_path / "metaopt.toml").write_text(
        f'[models.default]\nname = "scripted"\nbase_url = "{provider.url}"\n'
        "price = { input = 1.0, output = 1.0 }\n"
    )

    def build(rewrite=politely, verdict=GOOD):
        def script(request):
            found = re.search(r"(?s)<request>\n(.*)\n</request>", text_of(request))
            return rewrite(found[1]) if found else f"```json\n{json.dumps(verdict)}\n```"

        provider.script = script
        options = ["--track", "atomic_f", "--operator", "text_length_filter", "--tasks", "4"]
        options += ["--style", "imperative_checklist", "--paraphrase", "-c", str(config)]
        result = CliRunner().invoke(main, ["cdr", "build", str(documents), *options])
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout.splitlines()]

    return build


def test_a_checked_paraphrase_is_bought_once_and_no_document_is_sent(build, provider):
    rows = build()
    for row in rows:
        [variant] = row["prompt_variants"]
        assert (variant["user_requirement"][:7], variant["written_by"]) == ("Please:", "model")
        assert not any(row["input_text"] in text_of(request) for request in provider.requests)
    assert build() == rows
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    "script",
    [
        {"rewrite": lambda request: re.sub(r"\d\d+", "some", request)},
        {"rewrite": lambda request: f"Use text_length_filter. {request}"},
        {"rewrite": lambda request: error(400, "refused by policy")},
        {"verdict": GOOD | {"same_order": False}},
        {"verdict": GOOD | {"clarity": 1}},
        {"verdict": "fine by me"},
    ],
    ids=["lost threshold", "code name", "refused", "reordered", "rated low", "no verdict"],
)
def test_a_paraphrase_that_fails_a_check_leaves_the_template(build, script):
    [variant] = build(**script)[0]["prompt_variants"]
    assert variant["user_requirement"].startswith("Do this to the text")
    assert "written_by" not in variant
