"""What points a program's SDK, or a coding agent, at the gateway."""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from pathlib import Path

from metaopt.config import ModelConfig
from metaopt.gateway.address import api_of, is_vendors
from metaopt.gateway.protocols import GEMINI, MESSAGES, RESPONSES
from metaopt.gateway.protocols.base import without

AZURE = "AZURE_OPENAI_ENDPOINT"
ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
GOOGLE_KEYS = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
# For each vendor but OpenAI: the variable that holds its address, and those that hold its key.
VENDORS = {
    "ANTHROPIC_BASE_URL": ANTHROPIC_KEYS,
    "GOOGLE_GEMINI_BASE_URL": GOOGLE_KEYS,
    AZURE: ("AZURE_OPENAI_API_KEY",),
}
# Each variable that holds a vendor's key, with that vendor's protocol.
KEY_VARIABLES = {
    **dict.fromkeys(("OPENAI_API_KEY", "CODEX_API_KEY", *VENDORS[AZURE]), RESPONSES),
    **dict.fromkeys(ANTHROPIC_KEYS, MESSAGES),
    **dict.fromkeys(GOOGLE_KEYS, GEMINI),
}
# For code that builds a client as it is imported, when no call is to be made.
PLACEHOLDER_KEYS = dict.fromkeys(
    ("OPENAI_API_KEY", *(keys[0] for keys in VENDORS.values())), "none"
)
# Codex reads no variable for its address. Its web search and its reports need the network.
CODEX_CONFIG = """\
model_provider = "metaopt"
web_search = "disabled"
check_for_update_on_startup = false
analytics = {{ enabled = false }}

[model_providers.metaopt]
name = "metaopt"
base_url = "{url}"
env_key = "OPENAI_API_KEY"
stream_idle_timeout_ms = 3_600_000
"""


def served_keys(granted: Collection[str], models: Collection[ModelConfig]) -> set[str]:
    """The granted keys that a program needs no more, since one of `models` is from their vendor."""
    keys = KEY_VARIABLES.keys() & granted
    return {key for key in keys if any(is_vendors(model, KEY_VARIABLES[key]) for model in models)}


def gateway_variables(origin: str, token: str, granted: Collection[str] = ()) -> dict[str, str]:
    """`origin` is the gateway's address, with no path.

    A program that was `granted` a vendor's real key is left to talk to that vendor.
    """
    url = f"{origin}/v1"
    variables = {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": token}
    for address, keys in VENDORS.items():
        # Some agents turn to Azure whenever its variables are set, so they are only replaced.
        is_wanted = address != AZURE or AZURE in os.environ
        if is_wanted and not any(name in granted for name in keys):
            variables |= {address: origin} | dict.fromkeys(keys, token)
    if "ANTHROPIC_AUTH_TOKEN" not in os.environ:  # It is only replaced, since one key is enough.
        variables.pop("ANTHROPIC_AUTH_TOKEN", None)
    # Google's SDK warns if it finds both. Where the shell has neither, an agent may read either.
    if any(name in os.environ for name in GOOGLE_KEYS):
        variables = without(variables, *(name for name in GOOGLE_KEYS if name not in os.environ))
    if AZURE in variables:
        variables["OPENAI_API_VERSION"] = os.environ.get("OPENAI_API_VERSION", "preview")
    return variables | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def model_variables(model: ModelConfig) -> dict[str, str]:
    """A coding agent fits its tools and settings to the model that it believes it is talking to."""
    claude = {"ANTHROPIC_MODEL": model.name} if api_of(model) is MESSAGES else {}
    return {"METAOPT_MODEL": model.name, **claude}


def point_codex(
    origin: str, home: Path, granted: Collection[str] = (), model: str | None = None
) -> dict[str, str]:
    """Writes Codex's settings under `home`, and gives the variable that says where."""
    if "CODEX_API_KEY" in granted or "CODEX_HOME" in granted:
        return {}
    folder = home / ".codex"
    folder.mkdir(exist_ok=True)
    named = f"model = {json.dumps(model, ensure_ascii=False)}\n" if model else ""
    text = named + CODEX_CONFIG.format(url=f"{origin}/v1")
    (folder / "config.toml").write_text(text, encoding="utf-8")
    return {"CODEX_HOME": str(folder)}
