"""What calls are charged, and that the dollar cap holds whatever the provider does."""

import asyncio
import time

import pytest
from gateway.agents import AGENTS, QUESTION, anthropic_client
from gateway.scripts import HELLO, as_agent, in_turn, own
from gateway.vendors import stream
from support.provider import Raw, completion, error

from metaopt.config import ModelConfig, Price
from metaopt.errors import BudgetExhausted, InputError
from metaopt.gateway import ledger, prices
from metaopt.gateway.protocols import CHAT, MESSAGES

LIMITS = {"max_tokens", "max_completion_tokens"}


def dollars(usage, endpoint=CHAT, reply=None, **model):
    pricing = prices.Pricing(ModelConfig(**model))
    return pricing.bill(endpoint, {}, {"usage": usage, **(reply or {})}).dollars


@pytest.mark.parametrize("unlimited", [-1, 0])
def test_a_token_limit_that_means_none_cannot_overshoot_the_dollars(through, unlimited):
    def script(request):
        return completion("x", tokens=(20, min(max(request["max_tokens"], 0) or 50_000, 50_000)))

    through(script, lambda _, own: own.chat("default", HELLO, max_tokens=unlimited), dollars=0.1)
    assert through.store.spent().dollars <= 0.1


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
    assert prices.find_price(ModelConfig(name="gpt-6.2-sol")).input == pytest.approx(2)
    local = ModelConfig(name="gpt-oss-120b", base_url="http://localhost:8000/v1")
    assert prices.find_price(local) is None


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


@pytest.mark.parametrize(
    ("refused", "ignored"),
    [
        ({"max_tokens"}, set()),
        ({"max_completion_tokens"}, set()),
        (LIMITS, set()),
        (set(), {"max_tokens"}),
    ],
)
def test_the_cap_holds_whichever_token_limit_a_model_takes(through, refused, ignored):
    billed = []

    def script(request):
        if refused & request.keys():
            return error(400, "Bad request")
        time.sleep(0.005)
        wanted = 10 if len(billed) < 20 or request["messages"] != HELLO else 60_000
        written = min([wanted, *(request[name] for name in (LIMITS - ignored) & request.keys())])
        billed.append((20 + 4 * written) / 1e6)
        return completion("x", "length" if written < wanted else "stop", (20, written))

    async def use(client, caller):
        # A limit that is ignored shows only in a reply that passes it.
        for _ in range(21 if ignored else 0):
            await as_agent(client, caller)
        calls = (as_agent(client, caller) for _ in range(64))
        return await asyncio.gather(*calls, return_exceptions=True)

    results = through(script, use, dollars=2.0)
    assert any(isinstance(result, BudgetExhausted) for result in results)
    assert 1.5 < sum(billed) <= 2.0
    assert through.store.spent().dollars == pytest.approx(sum(billed))


@pytest.mark.parametrize("usual", [20_000, 35_000])
def test_a_model_that_takes_no_limit_cannot_pass_the_cap_with_its_longest_reply(through, usual):
    billed = []

    def script(request):
        if LIMITS & request.keys():
            return error(400, "Bad request")
        written = 10 if request["messages"] != HELLO else 128_000 if sum(billed) > 1.6 else usual
        billed.append((20 + 4 * written) / 1e6)
        return completion("x", tokens=(20, written))

    async def use(client, caller):
        while True:
            await as_agent(client, caller)

    with pytest.raises(BudgetExhausted):
        through(script, use, dollars=2.0)
    assert 1.4 < sum(billed) <= 2.0


def test_a_token_limit_that_is_too_large_for_the_model_is_dropped(through):
    def script(request):
        too_large = request.get("max_tokens", 0) > 4096
        return error(400, "max_tokens is too large") if too_large else "fine"

    assert through(script, own, dollars=1.0).text == "fine"


def test_our_limit_leaves_room_for_a_thinking_budget(strictly):
    def agent(origin, token):
        request = {"model": "any", "max_tokens": 20_000, "messages": [QUESTION]}
        thinking = {"type": "enabled", "budget_tokens": 10_000}
        for _ in range(10):
            anthropic_client(origin, token).messages.create(**request, thinking=thinking)

    strictly(lambda seen: "OK", agent, "anthropic", dollars=1.0)
    assert 10_000 < strictly.seen[-1].body["max_tokens"] < 20_000


@pytest.mark.parametrize(
    ("api", "name", "per_million"),
    [  # 100 tokens are plain, 600 read from the cache and 300 written to it; 50 come back.
        ("chat", "gpt-6.2-sol", 100 * 2 + 600 * 0.1 + 300 * 2.5 + 50 * 10),
        ("responses", "gpt-6.2-sol", 100 * 2 + 600 * 0.1 + 300 * 2.5 + 50 * 10),
        ("anthropic", "claude-opus-5-6", 100 * 4 + 600 * 0.2 + 300 * 5 + 50 * 20),
        ("gemini", "gemini-3.5-flash", 400 * 1.5 + 600 * 0.15 + 50 * 9),
    ],
)
def test_cached_and_thinking_tokens_are_priced_as_the_vendor_does(
    strictly, store, api, name, per_million
):
    strictly(lambda seen: "OK", AGENTS[api], api, name=name, price=None)
    assert store.spent().dollars == pytest.approx(per_million / 1e6)


def test_long_prompts_faster_tiers_and_longer_caching_cost_more():
    long = {"prompt_tokens": 300_000, "completion_tokens": 1000}
    assert dollars(long, name="gpt-6.2-sol") == pytest.approx(0.3 * 4 + 0.015)
    fast = {"service_tier": "priority"}
    assert dollars({"prompt_tokens": 1000}, reply=fast, name="gpt-6.2-sol") == pytest.approx(0.004)
    hour = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 1000}
    hour["cache_creation"] = {"ephemeral_1h_input_tokens": 1000}
    assert dollars(hour, MESSAGES, name="claude-opus-5-6") == pytest.approx(0.008)
    stated = Price(input=1, output=4)
    assert dollars(hour, MESSAGES, name="m", price=stated) == pytest.approx(0.002)
    rates = prices.Pricing(ModelConfig(name="gpt-6.2-sol")).rates(CHAT, {}, 300_000)
    assert rates == pytest.approx((5e-6, 15e-6))


@pytest.mark.parametrize(
    ("report", "charged"),
    [
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 0, "cost_details": {"upstream_inference_cost": 2}}, 2),
        ({"cost": 0, "cost_in_a_new_field": 2}, 0.002),
        ({"prompt_tokens_details": {"cached_tokens": 5000}}, 0.002),
    ],
)
def test_a_routers_own_figure_counts_unless_it_is_zero(report, charged):
    assert dollars({"prompt_tokens": 1000, **report}, name="gpt-6.2-sol") == pytest.approx(charged)


def test_unreported_tokens_are_still_billed():
    thinking = {"usage": {"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016}}
    assert prices.token_counts(CHAT, {}, thinking) == (20, 996)
    assert min(prices.token_counts(CHAT, {"messages": HELLO}, {"choices": ["some text"]})) > 0


def test_a_try_that_a_proxy_cut_off_is_charged_and_the_next_is_streamed(through, monkeypatch):
    monkeypatch.setattr(ledger, "AT_ONCE", 0)
    through(lambda r: "fine" if r.get("stream") else Raw(524, "timeout"), as_agent)
    assert len(through.requests) == 2
    assert through.store.spent().dollars == pytest.approx(2 * 140e-6)


def test_streams_that_keep_breaking_use_up_the_budget(through):
    broken = stream([{"choices": [{"delta": {"content": "ha"}}]}])
    with pytest.raises(BudgetExhausted):
        through(lambda r: broken if r["messages"] == HELLO else "OK", own, dollars=0.05)
    assert through.store.spent().dollars <= 0.05


def test_a_server_whose_streams_lack_usage_is_asked_for_whole_replies(through):
    async def use(client, caller):
        return [(await own(client, caller)).text for _ in range(2)]

    silent = stream([{"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]}])
    assert through(in_turn(silent, "b"), use) == ["a", "b"]
    assert [request.get("stream") for request in through.requests] == [True, None]
