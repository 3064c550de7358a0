"""The model that an agent asks for, where it is served, and the variables that the agent reads."""

from __future__ import annotations

import os
import re
from collections import Counter
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from metaopt.config import ModelConfig
from metaopt.formatting import few
from metaopt.gateway.address import host_of, is_loopback, key_variable
from metaopt.onboarding.init.draft import Draft, Tables
from metaopt.onboarding.init.survey import Survey
from metaopt.run.project import SECRET_NAME

NAME = r"""["'`]([a-zA-Z][\w./:@-]{1,80})["'`]"""
MODEL = re.compile(
    rf"""model(?:_?name|_?id)?["']?\s*(?::\s*str\s*)?[=:]\s*{NAME}"""  # model="..."
    rf"""|model\w*["']?\s*(?:,\s*(?:default=)?|\)?\s*(?:or|\?\?|\|\|)\s*){NAME}"""  # its default
    rf"""|(?:agent|chat_model|openai(?:chat|responses)?(?:model)?)(?:\[.*\])?\(\s*{NAME}""",
    re.IGNORECASE,
)
# As in YAML or shell, where it needs no quotes.
BARE_MODEL = re.compile(
    r"""^\s*"?\w*model(?:_?name|_?id)?"?(?::\s+|\s*=\s*)["']?(?:\$\{\w+:-)?"""
    r"""([a-z][\w./:@-]{1,80})\}?["']?,?\s*(?:#.*)?$""",
    re.IGNORECASE | re.MULTILINE,
)
SETTINGS_FILE = re.compile("config|setting|const|llm|agent")
FRAMEWORK_PREFIX = re.compile(r"^(openai(-chat|-responses)?|anthropic|google(-gla|_genai)?):")
# An address with a password in it is never copied.
ADDRESS = re.compile(r"https?://[^\s@?\"'`{}]+")
FIXED_ADDRESS = re.compile(rf"(?i:base_?url|api_?base)\s*[=:]\s*[\"'`]({ADDRESS.pattern})[\"'`]")
OLLAMA_CLIENT = re.compile(r"(?:import|from|require)\b.*?\bollama\b")
SETTING = re.compile(r"^(?:export )?([A-Za-z_]\w*) *= *[\"']?([^\s\"'#]*)", re.MULTILINE)


class VendorClient(NamedTuple):
    api: str  # empty where the address tells it
    address: str  # the variable that the client reads it from
    key: str


ANTHROPIC = VendorClient("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")
CLIENTS = {
    "AzureOpenAI": VendorClient("", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"),
    "openai": VendorClient("", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "anthropic": ANTHROPIC,
    "claude_agent_sdk": ANTHROPIC,
    "genai": VendorClient("gemini", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
}
CLIENT = re.compile(rf"(?:import|from|require)\b.*(?:\b|_|Async)({'|'.join(CLIENTS)})\b")
SET_BY_THE_GATEWAY = ("OPENAI_API_BASE", *(client.address for client in CLIENTS.values()))


def guess_models(survey: Survey, entry_file: str | None, draft: Draft) -> Tables:
    settings = _settings(survey)
    names = [value for name, value in settings.items() if re.search("MODEL(_NAME)?$", name)]
    counts: Counter[str] = Counter()
    for path, text in survey.sources.items():
        if path == entry_file or path in survey.callers or SETTINGS_FILE.search(path):
            for found in MODEL.finditer(text):
                counts[found[found.lastindex or 0]] += 10 if path == entry_file else 1
    shell = [text for path, text in survey.callers.items() if path.endswith(".sh")]
    for text in (*shell, *survey.configs.values()):
        counts.update(BARE_MODEL.findall(text))
    # Few models lack a digit or a colon, and most other values of a `model` key do.
    names += [name for name, _ in counts.most_common() if re.search(r"[\d:]|-chat", name)]
    names = list(dict.fromkeys(FRAMEWORK_PREFIX.sub("", name) for name in names if name))
    chat = [name for name in names if "embed" not in name]
    served = _where_served(survey, settings, draft)
    if not chat:
        draft.to_do.append(
            "Set `name` under [models.default]: the model for the agent, the analyzer and the"
            " editor. Add its `base_url`, unless OpenAI serves it."
        )
        return {"models.default": served}
    model = ModelConfig(name=chat[0], **served)
    draft.found["Model"] = f"{model.name} at {model.base_url}, for the agent and for its edits" + (
        f"; requests for {few(chat[1:])} go to it too, until they get tables"
        if len(chat) > 1
        else ""
    )
    variable = key_variable(model)
    if variable and not is_loopback(model) and not os.environ.get(variable):
        draft.to_do.append(f"Export {variable}. metaopt reads no .env file.")
    tables = {"models.default": {"name": model.name, **served}}
    if embedding := next((name for name in names if "embed" in name), None):
        tables["models.embeddings"] = {"name": embedding, **served}
    return tables


def guess_variables(survey: Survey, draft: Draft) -> list[str]:
    """The .env file stays out of checkouts, so its settings must come by the environment."""
    used = [
        name
        for name in _settings(survey)
        if not (SECRET_NAME.search(name) or name in SET_BY_THE_GATEWAY)
        if any(name in text for text in survey.sources.values())
    ]
    if missing := [name for name in used if name not in os.environ]:
        draft.to_do.append(f"Export {few(missing)}, since the agent will not see its .env file.")
    return used


def _settings(survey: Survey) -> dict[str, str]:
    return dict(SETTING.findall(survey.read(".env")))


def _where_served(survey: Survey, settings: dict[str, str], draft: Draft) -> dict[str, Any]:
    imports = (found[1] for text in survey.callers.values() for found in CLIENT.finditer(text))
    # With clients of several vendors, OpenAI's is taken, since its requests can go to any model.
    client = min(map(CLIENTS.__getitem__, imports), default=CLIENTS["openai"])
    stated = {"api": client.api} if client.api else {}
    address = settings.get(client.address, "")
    for path, text in survey.callers.items():
        if (fixed := FIXED_ADDRESS.search(text)) and client.address not in text:
            address = fixed[1]
            draft.to_do.append(
                f"{path} sets its own address, which the sandbox blocks. Have it read"
                f" {client.address} and {client.key}, as its client does by default."
            )
            break
        if OLLAMA_CLIENT.search(text):
            draft.to_do.append(
                f"{path} uses the ollama client, whose API metaopt's gateway does not speak."
                " Switch to Ollama's OpenAI-compatible one."
            )
            break
    exported = os.environ.get(client.address, "")
    address = address or exported
    try:
        host = urlsplit(address).hostname if ADDRESS.fullmatch(address) else None
    except ValueError:
        host = None
    if not host or host == host_of(ModelConfig.model_validate({"name": "", **stated})):
        return stated
    if is_loopback(ModelConfig(name="", base_url=address)):
        return stated | {"base_url": address}
    # Named for the whole host, so that an address in a repo's files gets no key already exported.
    own_key = re.sub(r"\W", "_", f"{host}_KEY").upper()
    key = client.key if address == exported else own_key
    return stated | {"base_url": address, "api_key_env": key}
