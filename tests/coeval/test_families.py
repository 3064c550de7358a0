import pytest

from metaopt.coeval.families import family_of, related
from metaopt.config import ModelConfig


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("gpt-4o-mini", "openai"),
        ("o3-mini", "openai"),
        ("ft:gpt-4.1:acme::x", "openai"),
        ("us.anthropic.claude-sonnet-4-v1:0", "anthropic"),
        ("openai/Qwen/Qwen2.5-7B-Instruct", "alibaba"),
        ("gemma3:4b", "google"),
        ("accounts/fireworks/models/llama-v3p1-8b", "meta"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "huggingface"),
        ("dolphin-2.9", "dolphin"),
    ],
)
def test_families_are_inferred_from_names(name, family):
    assert family_of(ModelConfig(name=name)) == family


def test_which_models_are_related():
    def kin(one, other, **stated):
        return related(ModelConfig(name=one, **stated), ModelConfig(name=other))

    assert kin("DeepSeek-R1-Distill-Llama-70B", "llama3.1:8b")
    assert kin("acme-7b", "acme-70b")
    assert kin("my-deployment", "gpt-5", family="OpenAI")
    assert kin("same", "same", family="other")
    assert not kin("gpt-neox", "gpt-5", family="eleuther")
