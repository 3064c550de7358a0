"""Which vendor made a model, so that no judge scores its own family."""

from __future__ import annotations

import re

from metaopt.config import ModelConfig

# vendor: the words that name it or its models
VENDORS = {
    "openai": "openai gpt chatgpt o1 o3 o4 codex davinci",
    "anthropic": "anthropic claude sonnet opus haiku",
    "google": "google gemini gemma codegemma medgemma palm",
    "meta": "meta llama codellama",
    "mistral": "mistral mistralai mixtral ministral codestral magistral devstral pixtral",
    "alibaba": "alibaba qwen qwq qvq",
    "deepseek": "deepseek",
    "xai": "xai grok",
    "microsoft": "microsoft phi",
    "cohere": "cohere command aya",
    "amazon": "amazon nova titan",
    "moonshot": "moonshot moonshotai kimi",
    "zhipu": "zhipu glm chatglm",
    "minimax": "minimax",
    "nvidia": "nvidia nemotron",
    "ibm": "ibm granite",
    "allenai": "allenai olmo tulu",
    "ai21": "ai21 jamba",
    "huggingface": "huggingface huggingfacetb smollm",
}
_VENDOR_OF = {word: vendor for vendor, words in VENDORS.items() for word in words.split()}


def vendors_in(name: str) -> list[str]:
    """A distilled model has two. A prefix such as `openai/` may be a router's, so it comes last."""
    for part in reversed(name.casefold().split("/")):
        words = re.findall(r"\bo\d\b|\bai21|[a-z]+", part)
        if found := [_VENDOR_OF[word] for word in words if word in _VENDOR_OF]:
            return list(dict.fromkeys(found))
    return []


def lineage(name: str, stated: str | None = None) -> list[str]:
    """The families of a model. One that is not recognized is a family of its own."""
    label = (stated or name).strip().casefold()
    if stated:
        return [_VENDOR_OF.get(label, label)]
    return vendors_in(name) or [label]


def families_of(model: ModelConfig) -> list[str]:
    """A model's families. Sizes of an unknown model, such as acme-7b and acme-70b, share one."""
    if model.family or vendors_in(model.name):
        return lineage(model.name, model.family)
    short = model.name.casefold().rpartition("/")[2]
    return [re.split(r"[-_:. ]*\d", short)[0] or short]


def family_of(model: ModelConfig) -> str:
    return families_of(model)[0]


def related(one: ModelConfig, other: ModelConfig) -> bool:
    """One model under two names of table is one family, unless both state their family."""
    if one.name == other.name and not (one.family and other.family):
        return True
    return not set(families_of(one)).isdisjoint(families_of(other))
