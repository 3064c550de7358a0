"""The gateway, as the real openai client sees it."""

import asyncio
import socket
import threading
import time
from contextlib import asynccontextmanager

import openai
import pytest
from pydantic import BaseModel
from support.provider import Provider, Raw, call, calls, completion, error

from metaopt.budget import Budget
from metaopt.config import BudgetConfig, ModelConfig, Price
from metaopt.errors import (
    BudgetExhausted,
    ContextOverflow,
    InputError,
    ProviderError,
    RequestRejected,
)
from metaopt.gateway import Caller, open_gateway, prices
from metaopt.gateway import provider as providers
from metaopt.gateway.server import Server
from metaopt.store import Store

HELLO = [{"role": "user", "content": "hello"}]
KEY = "sk-real-key-0123456789"
WEATHER = {"name": "weather", "parameters": {"type": "object"}}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(providers, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(providers, "LONGEST_PAUSE", 0.02)
    monkeypatch.setenv("REAL_KEY", KEY)


@pytest.fixture
def through(tmp_path):
    """Runs `use(client, caller)` against a gateway in front of `script`."""

    def run(script, use, dollars=None, roles=("default",), caller=None, **model):
        async def main():
            async with gateway_on(upstream.url, store, dollars, roles, model) as gateway:
                party = Caller(gateway, "scope", **(caller or {}))
                async with Server() as server:
                    listener = socket.create_server(("127.0.0.1", 0))
                    await server.listen(listener)
                    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
                    with server.admit(party) as token:
                        options = {"base_url": url, "api_key": token, "max_retries": 0}
                        async with openai.AsyncOpenAI(**options) as client:
                            return await use(client, party)

        with Provider(script) as upstream:
            run.requests = upstream.requests
            return asyncio.run(main())

    run.store = store = Store(tmp_path / "run.db")
    return run


@asynccontextmanager
async def gateway_on(url, store, dollars, roles, model):
    shared = {"base_url": url, "api_key_env": "REAL_KEY", "price": Price(input=1, output=4)} | model
    models = {role: ModelConfig(name=f"{role}-model", **shared) for role in roles}
    async with open_gateway(models, store, Budget(BudgetConfig(dollars=dollars), store)) as gateway:
        yield gateway


def in_turn(*replies):
    queue = list(replies)
    return lambda request: queue.pop(0) if len(queue) > 1 else queue[0]


def chat(client, _=None, model="default", **fields):
    return client.chat.completions.create(model=model, messages=HELLO, **fields)


def own(_, caller):
    return caller.chat("default", HELLO)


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
    assert [m["role"] for m in through.requests[1]["messages"]] == ["system", "user"]
    assert [m["role"] for m in through.requests[2]["messages"]] == ["user", "assistant", "tool"]
    assert through.requests[2]["response_format"]["json_schema"]["name"] == "City"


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


@pytest.mark.parametrize(
    "trouble",
    [
        error(429, "Too many tokens, please wait"),
        error(500),
        error(529),
        Raw(402, "in-flight budget", {"Retry-After": "0"}),
        Raw(None),
        Raw(200, {"error": {"message": "upstream died", "code": 502}}),
        Raw(200, "<html>Bad gateway</html>"),
        Raw(200, "   "),
        Raw(200, {"choices": []}),
        Raw(200, completion("half", "error")),
    ],
)
def test_an_outage_is_waited_out(through, trouble):
    assert through(in_turn(*[trouble] * 5, "fine"), own).text == "fine"
    assert through.store.spent().calls == 1


def test_a_trickling_reply_is_abandoned_and_asked_again(through):
    slow = Raw(200, completion("slow"), seconds_per_byte=0.1)
    assert through(in_turn(slow, "fine"), own, timeout=0.5).text == "fine"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(429, code="insufficient_quota"), "quota"),
        (error(402, "no credit"), "quota"),
        (error(401, f"Incorrect key {KEY}"), "key was refused"),
        (Raw(400, [{"error": {"message": "API key not valid"}}]), "key was refused"),
        (error(404, "no such model"), "`name` or `base_url`"),
    ],
)
def test_a_dead_account_stops_at_once_with_the_cause(through, reply, cause):
    with pytest.raises(ProviderError, match=cause) as stop:
        through(lambda r: reply, own)
    assert len(through.requests) == 1
    assert KEY not in str(stop.value)
    assert through.store.spent().dollars == pytest.approx(0)


def test_an_outage_past_the_patience_stops(through):
    with pytest.raises(ProviderError, match=r"patience.*503"):
        through(lambda r: error(503), own, patience=0.1)


def test_an_overflow_is_not_retried_even_as_a_500(through):
    with pytest.raises(ContextOverflow):
        through(lambda r: error(500, type="exceed_context_size_error"), own)
    assert len(through.requests) == 1


def test_concurrency_falls_to_what_the_provider_takes(through):
    room = threading.Semaphore(3)

    def script(request):
        if not room.acquire(blocking=False):
            return error(429)
        time.sleep(0.01)
        room.release()
        return "ok"

    async def use(_, caller):
        await asyncio.gather(*(own(_, caller) for _ in range(60)))
        return caller.gateway.provider("default").window.size

    assert through(script, use) < 30
    assert through.store.spent().calls == 60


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


@pytest.mark.parametrize("unlimited", [-1, 0])
def test_a_token_limit_that_means_none_cannot_overshoot_the_dollars(through, unlimited):
    def script(request):
        return completion("x", tokens=(20, min(max(request["max_tokens"], 0) or 50_000, 50_000)))

    through(script, lambda _, own: own.chat("default", HELLO, max_tokens=unlimited), dollars=0.1)
    assert through.store.spent().dollars <= 0.1


def test_a_malformed_field_is_the_senders_fault_and_does_not_stop_the_run(through):
    with pytest.raises(RequestRejected):
        through(lambda r: error(400), lambda _, own: own.request("responses", {"n": "2"}))


@pytest.mark.parametrize("reply_tokens", [10, 3000])
def test_calls_in_flight_cannot_overshoot_the_dollars(through, reply_tokens):
    def script(request):
        time.sleep(0.002)
        written = min(
            reply_tokens * (1 + len(through.requests) % 2), request.get("max_tokens", 9e9)
        )
        return completion("x", tokens=(20_000 if reply_tokens == 10 else 20, written))

    async def use(_, caller):
        return await asyncio.gather(*(own(_, caller) for _ in range(64)), return_exceptions=True)

    results = through(script, use, dollars=0.3)
    assert any(isinstance(result, BudgetExhausted) for result in results)
    assert 0.25 < through.store.spent().dollars <= 0.303


def test_a_dollar_cap_asks_for_an_unknown_price(through):
    with pytest.raises(InputError, match=r"models\.default\.price"):
        through(lambda r: "hi", own, dollars=1.0, price=None)


def test_prices_are_looked_up_but_not_for_open_models_on_this_machine():
    assert prices.find_price(ModelConfig(name="gpt-4o-mini")).input == pytest.approx(0.15)
    local = ModelConfig(name="gpt-oss-120b", base_url="http://localhost:8000/v1")
    assert prices.find_price(local) is None


def test_unreported_tokens_are_still_billed():
    thinking = {"usage": {"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016}}
    assert prices.token_counts({}, thinking) == (20, 996)
    assert min(prices.token_counts({"messages": HELLO}, {"choices": ["some text"]})) > 0


def test_openais_key_is_not_sent_to_another_company():
    assert providers.key_variable(ModelConfig(name="m")) == "OPENAI_API_KEY"
    assert providers.key_variable(ModelConfig(name="m", base_url="https://example.com/v1")) is None


def test_long_replies_after_short_ones_cannot_overshoot_the_dollars(through):
    def script(request):
        wanted = 10 if len(through.requests) < 20 else 50_000
        written = min(wanted, request.get("max_tokens", wanted))
        return completion("x", "length" if written < wanted else "stop", (20, written))

    async def use(_, caller):
        return await asyncio.gather(*(own(_, caller) for _ in range(60)), return_exceptions=True)

    results = through(script, use, dollars=1.0)
    assert not any(getattr(result, "cut_off", False) for result in results)
    assert through.store.spent().dollars <= 1.01


def test_a_token_limit_that_the_model_refuses_is_dropped(through):
    def script(request):
        return error(400, "max_tokens is too large") if "max_tokens" in request else "fine"

    assert through(script, own, dollars=1.0).text == "fine"


def test_a_request_that_breaks_a_healthy_server_is_refused_to_its_sender(through):
    with pytest.raises(RequestRejected, match="keeps failing"):
        through(lambda r: error(500) if r["messages"] == HELLO else "OK", own)
