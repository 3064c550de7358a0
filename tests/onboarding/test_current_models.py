"""The templates and the manual name only models that their vendors have not retired."""

import re
import tomllib
import warnings
from pathlib import Path
from typing import get_args

import anthropic
import pytest
from gateway.vendors import KEY, Vendor
from genai_prices import Usage, calc_price
from openai.resources.chat import Completions
from openai.types import ChatModel

from metaopt.config import ModelConfig
from metaopt.gateway.prices import find_price
from metaopt.onboarding.init.templates import current_models, from_template

ROOT = Path(__file__).parents[2]
CURRENT = sorted(set(current_models().values()))
HOSTED = re.compile(r"\b(?:gpt-\d|claude-[a-z]+-\d|gemini-\d)(?:[\w.-]*\w)?")


def retired_by_openai():
    """The SDK lists them only in the description of `model`."""
    text = Path(Completions.create.__wrapped__.__code__.co_filename).read_text()
    listing = text.partition("Deprecated values:")[2].partition("\n\n          audio:")[0]
    return set(re.findall(r'"([\w.-]+)"', listing))


def is_retired_by_anthropic(name):
    """The SDK warns when such a model is asked for."""
    with Vendor(lambda seen: "OK") as vendor, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        client = anthropic.Anthropic(
            base_url=vendor.origin, api_key=KEY, default_headers={"x-api-key": KEY}
        )
        client.messages.create(
            model=name, max_tokens=9, messages=[{"role": "user", "content": "x"}]
        )
    return any("end-of-life" in str(warning.message) for warning in caught)


def is_current(name):
    if name.startswith("gpt-"):
        return name in get_args(ChatModel) and name not in retired_by_openai()
    if name.startswith("claude-"):
        listed = get_args(get_args(anthropic.types.Model)[0])
        return name in listed and not is_retired_by_anthropic(name)
    return not calc_price(Usage(input_tokens=1), name).model.deprecated


@pytest.mark.parametrize("name", CURRENT)
def test_a_named_model_is_not_retired(name):
    assert is_current(name)


@pytest.mark.parametrize("name", ["gpt-5-mini", "claude-opus-4-5", "gemini-2.0-flash"])
def test_a_retirement_is_noticed(name):
    assert not is_current(name)


@pytest.mark.parametrize("template", ["assistant", "data_scientist", "terminal"])
def test_a_template_names_current_models_with_known_prices(template):
    config = tomllib.loads(from_template(template).files["metaopt.toml"].decode())
    for table in config["models"].values():
        assert table["name"] in CURRENT
        assert find_price(ModelConfig(**table))


def test_the_manual_names_no_other_hosted_model():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("baseline_repo/**/*.*")]
    texts = [page.read_text() for page in pages if page.suffix in (".md", ".toml", ".py")]
    assert set(HOSTED.findall("\n".join(texts))) <= set(CURRENT)
