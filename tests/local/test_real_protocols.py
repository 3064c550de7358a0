"""The gateway in front of llama.cpp's own server, in each protocol that it speaks."""

import asyncio

import pytest
from gateway.agents import anthropic_client, openai_client
from gateway.scripts import served

from metaopt.gateway.transcript import read_call
from metaopt.local import serve
from metaopt.store import Store

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def server():
    with serve("HuggingFaceTB/SmolLM2-135M-Instruct", context=256) as running:
        yield running


def by_chat(origin, token):
    create = openai_client(origin, token).chat.completions.create
    whole = create(model="m", messages=QUESTION).choices[0].message.content
    chunks = create(model="m", messages=QUESTION, stream=True)
    return [whole, "".join(chunk.choices[0].delta.content or "" for chunk in chunks)]


def by_responses(origin, token):
    responses = openai_client(origin, token).responses
    with responses.stream(model="m", input=QUESTION) as events:
        streamed = events.get_final_response()
    return [responses.create(model="m", input=QUESTION).output_text, streamed.output_text]


def by_messages(origin, token):
    messages = anthropic_client(origin, token).messages
    request = {"model": "m", "messages": QUESTION, "max_tokens": 100}
    assert messages.count_tokens(model="m", messages=QUESTION).input_tokens > 10
    with messages.stream(**request) as events:
        return [messages.create(**request).content[0].text, events.get_final_text()]


@pytest.mark.parametrize(
    ("api", "agent"), [("chat", by_chat), ("responses", by_responses), ("anthropic", by_messages)]
)
def test_an_agent_and_our_own_code_get_a_real_answer(server, tmp_path, monkeypatch, api, agent):
    monkeypatch.setenv("REAL_KEY", server.api_key)
    store, params = Store(tmp_path / "run.db"), {"temperature": 0, "max_tokens": 8}

    async def main():
        async with served(server.base_url, store, api=api, params=params) as (*access, caller):
            ours = await caller.chat("default", QUESTION, stream=True)
            provider = caller.gateway.provider("default")
            assert provider.served == {provider.api} and not provider.streams_lack_usage
            return [ours.text, *await asyncio.to_thread(agent, *access)]

    assert all("Paris" in answer for answer in asyncio.run(main()))
    replies = [turn for call in store.calls.trace("scope") for turn in read_call(call).received]
    assert ["Paris" in turn.text for turn in replies] == [True] * 3
    assert store.spent().calls == 3 and 20 <= store.spent().output_tokens <= 24
