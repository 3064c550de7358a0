"""How a provider is reached: its protocol, key and headers, and the proxy in between."""

from __future__ import annotations

import os
import re
import ssl
from functools import cached_property
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from metaopt.config import ModelConfig
from metaopt.errors import InputError
from metaopt.gateway.protocols import APIS, CHAT, GEMINI, MESSAGES, RESPONSES
from metaopt.gateway.protocols.base import HEADERS, Body, Endpoint, ModelApi
from metaopt.gateway.protocols.chat import AZURE_HOST

OPENAI_HOST = re.compile(r"(\w+\.)?api\.openai\.com")  # A region may come first.
ANTHROPIC_HOST, GEMINI_HOST = "api.anthropic.com", "generativelanguage.googleapis.com"
# Python reads SSL_CERT_FILE and SSL_CERT_DIR itself. Companies set these for other tools.
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
VARIABLE = re.compile(r"\$\{(\w+)\}")
VENDOR_NAMES = {RESPONSES: r"gpt-\d|o\d", MESSAGES: "claude-", GEMINI: "(models/)?gemini-"}
SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


def host_of(model: ModelConfig) -> str:
    return urlsplit(model.base_url).hostname or ""


def is_loopback(model: ModelConfig) -> bool:
    host = host_of(model)
    return host in ("localhost", "::1") or bool(re.fullmatch(r"127(\.\d+){3}", host))


def is_openai(model: ModelConfig) -> bool:
    return bool(OPENAI_HOST.fullmatch(host_of(model)) or AZURE_HOST.search(host_of(model)))


def api_of(model: ModelConfig) -> ModelApi:
    """The protocol that the config states, or else the best that the address is known to serve."""
    if model.api:
        return APIS[model.api]
    host, path = host_of(model), urlsplit(model.base_url).path.rstrip("/")
    if host == ANTHROPIC_HOST or path.endswith(("/anthropic", "/anthropic/v1")):
        return MESSAGES
    if host == GEMINI_HOST and not path.endswith("/openai"):
        return GEMINI
    return RESPONSES if is_openai(model) else CHAT


def is_vendors(model: ModelConfig, api: ModelApi) -> bool:
    """Whether the model seems to be from the vendor of `api`, even behind a proxy."""
    if api is RESPONSES and is_openai(model):
        return True
    if model.api or api_of(model) is api:
        return api_of(model) is api
    return bool(re.match(VENDOR_NAMES[api], model.name))


def key_variable(model: ModelConfig) -> str | None:
    """A vendor's key goes only to that vendor and to this machine, unless the config says so."""
    if model.api_key_env or model.local:
        return model.api_key_env
    host = host_of(model)
    here = api_of(model) if is_loopback(model) else None
    if host == ANTHROPIC_HOST or here is MESSAGES:
        return "ANTHROPIC_API_KEY"
    if host == GEMINI_HOST or here is GEMINI:
        return "GOOGLE_API_KEY" if os.environ.get("GOOGLE_API_KEY") else "GEMINI_API_KEY"
    if AZURE_HOST.search(host):
        return "AZURE_OPENAI_API_KEY"
    return "OPENAI_API_KEY" if here or OPENAI_HOST.fullmatch(host) else None


def find_key(role: str, model: ModelConfig) -> str:
    variable = key_variable(model)
    key = os.environ.get(variable or "", "").strip()
    in_headers = not model.api_key_env and any(map(SECRET_HEADER.search, model.headers))
    if variable and not key and not is_loopback(model) and not in_headers:
        # A key pasted in place of its variable's name must not be echoed.
        name = variable if variable.isupper() else "that it names"
        raise InputError(
            f"models.{role}.api_key_env: the environment variable {name} is not set."
            " Export it, or name the variable that holds the key."
        )
    return key


class Address:
    def __init__(self, role: str, model: ModelConfig, key: str) -> None:
        self.base = urlsplit(model.base_url)
        self.key = key
        self.secrets = {key}
        self.extra_headers = {
            name: self._header_value(role, name, value) for name, value in model.headers.items()
        }
        self.proxy = None
        if not is_loopback(model) and not proxy_bypass(self.host):
            proxies = getproxies()
            for_all = proxies.get("all") if proxies.get("all", "").startswith("http") else None
            self.proxy = proxies.get(self.base.scheme) or for_all
        if self.proxy and "://" not in self.proxy:
            self.proxy = f"http://{self.proxy}"

    @property
    def host(self) -> str:
        """With its port, and without any password."""
        return self.base.netloc.rpartition("@")[2]

    @cached_property
    def certificates(self) -> ssl.SSLContext:
        if self.base.scheme == "http":  # Loading the system's takes a while.
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context = ssl.create_default_context()
        for name in filter(os.environ.get, CA_VARIABLES):
            try:
                context.load_verify_locations(os.environ[name])
            except OSError as error:
                raise InputError(f"{name}: cannot read {os.environ[name]}: {error}") from None
        return context

    def url(self, endpoint: Endpoint, request: Body) -> str:
        path, _, query = endpoint.path(self.base, request).partition("?")
        query = "&".join(filter(None, (self.base.query, query)))
        return self.base._replace(path=path, query=query).geturl()

    def headers(self, endpoint: Endpoint, request: Body) -> dict[str, str]:
        usual = {"Content-Type": "application/json", **endpoint.headers(self.base, self.key)}
        headers = {name.lower(): value for name, value in usual.items()}
        headers.update(request.get(HEADERS, {}))
        for name, value in self.extra_headers.items():
            name = name.lower()
            joins = name.endswith("-beta") and name in headers  # Such a header is a list.
            headers[name] = f"{headers[name]},{value}" if joins else value
        return headers

    def _header_value(self, role: str, name: str, template: str) -> str:
        for variable in VARIABLE.findall(template):
            if not os.environ.get(variable, "").strip():
                raise InputError(
                    f"models.{role}.headers.{name}: the environment variable {variable} is not set."
                )
            self.secrets.add(os.environ[variable].strip())
        value = VARIABLE.sub(lambda found: os.environ[found[1]].strip(), template)
        if SECRET_HEADER.search(name):
            self.secrets.add(value.rpartition(" ")[2])
        return value
