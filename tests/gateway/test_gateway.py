"""The gateway, as the real openai client sees it."""

import asyncio

import openai
import pytest
from gateway.scripts import HELLO, in_turn, own
from gateway.vendors import KEY
from pydantic import BaseModel
from support.provider import call, calls, completion, error

from metaopt.gateway import Caller

WEATHER = {"name": "weather", "parameters": {"type": "object"}}


def chat(client, _=None, model="default", **fields):
    return client.chat.completions.create(model=model, messages=HELLO, **fields)


def test_a_call_is_pinned_priced_and_traced(through):
    reply = through(
        lambda r: "hi", lambda c, _: chat(c, model="gpt-9", extra_body={"models": ["x"]})
    )
    (sent,) = through.requests
    assert reply.choices[0].message.content == "hi"
    assert (sent["model"], sent["key"]) == ("default-model", f"Bearer {KEY}")
    assert "models" not in sent
    assert through.store.spent().dollars == pytest.approx(140e-6)
    assert through.store.calls.trace("scope")[0].request["messages"] == HELLO


@pytest.mark.parametrize(
    ("asked", "served"),
    [("fast", "fast"), ("fast-model", "fast"), ("judge", "default"), ("judge-model", "default")],
)
def test_only_open_models_can_be_chosen(through, asked, served):
    setup = {"roles": ("default", "fast", "judge"), "caller": {"roles": {"default", "fast"}}}
    through(lambda r: "hi", lambda client, _: chat(client, model=asked), **setup)
    assert through.requests[0]["model"] == f"{served}-model"


def test_a_caller_without_a_live_token_is_refused(through):
    with pytest.raises(openai.AuthenticationError):
        through(lambda r: "hi", lambda client, _: chat(client.with_options(api_key=KEY)))
    assert not through.requests


def test_a_stream_carries_text_tool_calls_and_usage(through):
    async def use(client, _):
        tools = [{"type": "function", "function": WEATHER}]
        options = {"tools": tools, "stream_options": {"include_usage": True}}
        async with client.chat.completions.stream(model="m", messages=HELLO, **options) as stream:
            return await stream.get_final_completion()

    message = {"content": "Looking.", "tool_calls": [call("weather", city="Oslo"), call("weather")]}
    final = through(lambda r: completion(message, "tool_calls"), use)
    said = final.choices[0].message
    assert said.content == "Looking."
    assert [c.function.arguments for c in said.tool_calls] == ['{"city": "Oslo"}', "{}"]
    assert (final.choices[0].finish_reason, final.usage.total_tokens) == ("tool_calls", 110)


@pytest.mark.parametrize("refuses", [False, True])
def test_n_choices_come_back_from_a_server_that_gives_one(through, refuses):
    def script(request):
        return error(400, "n must be 1") if refuses and "n" in request else "one"

    reply = through(script, lambda client, _: chat(client, n=3))
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    assert reply.usage.completion_tokens == 30


def chat_only(script):
    return lambda r: script(r) if r["path"].endswith("completions") else error(404, "no route")


def test_responses_work_on_a_provider_that_only_chats(through):
    class City(BaseModel):
        name: str

    async def use(client, _):
        tools = [{"type": "function", **WEATHER}]
        first = await client.responses.create(model="m", input="hi", instructions="be", tools=tools)
        result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "5"}
        history = [*HELLO, first.output[0].to_dict(), result]
        async with client.responses.stream(model="m", input=history, text_format=City) as stream:
            deltas = [e.delta async for e in stream if e.type == "response.output_text.delta"]
            return deltas, await stream.get_final_response()

    deltas, final = through(chat_only(in_turn(calls(call("weather")), '{"name": "Oslo"}')), use)
    assert (deltas, final.output_parsed) == (['{"name": "Oslo"}'], City(name="Oslo"))
    assert [m["role"] for m in through.requests[-2]["messages"]] == ["system", "user"]
    assert [m["role"] for m in through.requests[-1]["messages"]] == ["user", "assistant", "tool"]
    assert through.requests[-1]["response_format"]["json_schema"]["name"] == "City"


def test_responses_and_embeddings_pass_through(through):
    part = {"type": "output_text", "text": "native", "annotations": []}
    output = [{"type": "message", "id": "m", "role": "assistant", "content": [part]}]
    replies = {
        "/v1/responses": {"output": output, "usage": {"input_tokens": 7, "output_tokens": 1}},
        "/v1/embeddings": {
            "data": [{"embedding": [0.5], "index": 0}],
            "usage": {"prompt_tokens": 3},
        },
    }

    async def use(client, _):
        response = await client.responses.create(model="m", input="hi")
        return response, await client.embeddings.create(model="m", input="hi")

    response, vectors = through(lambda r: replies[r["path"]], use)
    assert (response.output_text, vectors.data[0].embedding) == ("native", [0.5])
    assert through.store.spent().input_tokens == 10


def test_hosted_tools_need_the_network_grant(through):
    def use(client, _):
        return client.responses.create(model="m", input="hi", tools=[{"type": "web_search"}])

    with pytest.raises(openai.BadRequestError, match="network = true"):
        through(lambda r: "hi", use)


def test_a_restart_replays_each_draw_and_a_new_one_is_bought(through):
    def draws(count):
        async def use(_, caller):
            return [(await own(_, caller)).text for _ in range(count)]

        return use

    assert through(in_turn("a", "b"), draws(2)) == ["a", "b"]
    assert through(in_turn("c"), draws(3)) == ["a", "b", "c"]


def test_only_deterministic_calls_of_one_trial_are_shared(through):
    async def use(_, caller):
        def ask(scope, share, temperature):
            party = Caller(caller.gateway, scope, share=share)
            return party.chat("default", HELLO, temperature=temperature)

        same = await asyncio.gather(ask("a", "trial 1", 0), ask("b", "trial 1", 0))
        others = [await ask("c", "trial 2", 0), await ask("d", "x", 1), await ask("e", "x", 1)]
        return [reply.text for reply in (*same, *others)]

    assert through(in_turn(*"1234"), use) == list("11234")
    assert through.store.calls.trace("b")
