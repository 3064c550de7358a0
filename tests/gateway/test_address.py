"""How a provider is reached: protocol, key, headers, Azure, a proxy and a private CA."""

import asyncio
import json
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import openai
import pytest
from gateway.agents import AGENTS, QUESTION
from gateway.scripts import as_agent, own, served
from gateway.vendors import KEY, PROTOCOLS, Vendor
from support.provider import Raw

from metaopt.config import ModelConfig
from metaopt.errors import InputError, ProviderError
from metaopt.gateway.address import Address, api_of, key_variable
from metaopt.gateway.environment import gateway_variables
from metaopt.gateway.protocols import CHAT, RESPONSES

AZURE = "https://team.openai.azure.com"
GOOGLE = "https://generativelanguage.googleapis.com"


@pytest.mark.parametrize(
    ("table", "variable", "url"),
    [
        ({}, "OPENAI_API_KEY", "https://api.openai.com/v1/responses"),
        ({"name": "claude-x"}, "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages"),
        ({"api": "anthropic"}, "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages"),
        (
            {"base_url": "https://api.anthropic.com/v1"},
            "ANTHROPIC_API_KEY",
            "https://api.anthropic.com/v1/messages",
        ),
        ({"name": "gemini-x"}, "GEMINI_API_KEY", f"{GOOGLE}/v1beta/models/m:generateContent"),
        (
            {"base_url": f"{GOOGLE}/v1beta/openai/"},
            "GEMINI_API_KEY",
            f"{GOOGLE}/v1beta/openai/chat/completions",
        ),
        ({"base_url": AZURE}, "AZURE_OPENAI_API_KEY", f"{AZURE}/openai/v1/responses"),
        ({"base_url": "https://llm.test/v1"}, None, "https://llm.test/v1/chat/completions"),
        (
            {"base_url": "https://llm.test", "api": "anthropic"},
            None,
            "https://llm.test/v1/messages",
        ),
    ],
)
def test_the_protocol_and_the_key_follow_from_the_address(monkeypatch, table, variable, url):
    monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
    model = ModelConfig(**{"name": "m"} | table)
    assert key_variable(model) == variable
    assert Address("default", model, "").url(api_of(model), {"model": "m"}) == url


@pytest.mark.parametrize("path", ["", "/openai/deployments/m"])
def test_azures_deployments_are_addressed_with_their_version(path):
    address = Address(
        "default", ModelConfig(name="m", base_url=f"{AZURE}{path}?api-version=1"), "k"
    )
    urls = [address.url(api, {"model": "m"}).removeprefix(AZURE) for api in (CHAT, RESPONSES)]
    assert urls == [
        "/openai/deployments/m/chat/completions?api-version=1",
        "/openai/responses?api-version=1",
    ]
    assert address.headers(CHAT, {}) == {"content-type": "application/json", "api-key": "k"}


def test_an_agent_on_azures_client_runs_unchanged(strictly, monkeypatch):
    def agent(origin, token):
        for name, value in gateway_variables(origin, token).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("OPENAI_BASE_URL")
        reply = openai.AzureOpenAI().chat.completions.create(model="mine", messages=[QUESTION])
        return reply.choices[0].message.content

    assert "AZURE_OPENAI_ENDPOINT" not in gateway_variables("http://127.0.0.1:1", "token")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "http://127.0.0.1:1")
    assert strictly(lambda seen: "OK", agent, "chat") == "OK"


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("api", PROTOCOLS)
def test_extra_headers_are_sent_and_no_others(strictly, store, monkeypatch, api, ours):
    monkeypatch.setenv("TEAM_TOKEN", "team-secret-1234")
    monkeypatch.setenv("OPENAI_ORG_ID", "meant-for-openai")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Private: meant-for-anthropic")

    async def ask(caller):
        return await own(None, caller)

    headers = {"X-Team": "agents", "X-Proxy": "Bearer ${TEAM_TOKEN}"}
    strictly(lambda seen: "team-secret-1234", ask if ours else AGENTS[api], api, headers=headers)
    sent = strictly.seen[0].headers
    assert (sent["x-team"], sent["x-proxy"]) == ("agents", "Bearer team-secret-1234")
    assert "meant-for" not in json.dumps(sent)
    assert "team-secret" not in str(store.calls.trace("scope"))


def test_a_header_is_checked_and_kept_out_of_the_stored_config():
    with pytest.raises(ValueError, match="one line"):
        ModelConfig(name="m", headers={"X-Team": "a\r\nX-Other: b"})
    model = ModelConfig(name="m", headers={"X-Key": "${NOT_SET_ANYWHERE} literal"})
    with pytest.raises(InputError, match="NOT_SET_ANYWHERE is not set"):
        Address("default", model, "")
    assert "literal" not in model.model_dump_json()


@pytest.mark.parametrize("api", PROTOCOLS)
def test_a_redirect_is_not_followed_with_the_key(strictly, api):
    async def ask(caller):
        return await own(None, caller)

    with Vendor(lambda seen: "OK") as elsewhere, pytest.raises(ProviderError, match="base_url"):
        strictly(lambda seen: Raw(307, "", {"Location": elsewhere.origin + seen.path}), ask, api)
    assert not elsewhere.seen


class Tunnel(StreamRequestHandler):
    """A proxy that leads every CONNECT to one port on loopback."""

    def handle(self):
        self.server.asked.append(self.rfile.readline().split()[1].decode())
        while self.rfile.readline().strip():
            pass
        with socket.create_connection(("127.0.0.1", self.server.target)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=self.copy, args=[far, self.request], daemon=True).start()
            self.copy(self.request, far)

    def copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)


@pytest.mark.parametrize("trust", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", None])
@pytest.mark.parametrize(("api", "ask"), [("chat", as_agent), ("chat", own), ("gemini", own)])
def test_a_corporate_proxy_and_its_ca(store, tmp_path, monkeypatch, api, ask, trust):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    names = ["-subj", "/CN=llm.test", "-addext", "subjectAltName=DNS:llm.test"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    vendor = Vendor(lambda seen: "OK")
    vendor.socket = tls.wrap_socket(vendor.socket, server_side=True, do_handshake_on_connect=False)

    async def main():
        async with served("https://llm.test/v1", store, api=api, patience=2, timeout=2) as (
            _,
            _,
            caller,
        ):
            return (await ask(None, caller)).text

    with vendor, ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.asked, proxy.target, proxy.daemon_threads = [], vendor.server_port, True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("no_proxy", "other.test")
        if trust:
            monkeypatch.setenv(trust, str(certificate))
            assert asyncio.run(main()) == "OK"
            assert KEY in json.dumps(vendor.seen[0].headers)
        else:
            with pytest.raises(ProviderError, match="SSL_CERT_FILE"):
                asyncio.run(main())
        proxy.shutdown()
    assert set(proxy.asked) == {"llm.test:443"}


def test_no_proxy_is_used_for_this_machine_or_an_exempt_host(monkeypatch):
    monkeypatch.setenv("http_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "inside.test")
    hosts = ("127.0.0.1:8000", "llm.inside.test", "outside.test")
    models = [ModelConfig(name="m", base_url=f"http://{host}/v1") for host in hosts]
    assert [Address("default", m, "").proxy for m in models] == [None, None, "http://127.0.0.1:1"]
