"""Whose fault an error is: the request's, the provider's for a while, or the account's."""

import asyncio
import socket
import threading
import time
from functools import partial

import pytest
from gateway.scripts import HELLO, as_agent, in_turn, is_control, own, served, unless_control
from gateway.vendors import KEY, stream
from support.provider import Provider, Raw, completion, error

from metaopt.errors import ContextOverflow, ProviderError, RequestRejected
from metaopt.gateway import server
from metaopt.gateway.faults import fault_in


def send(endpoint, body, _, caller):
    return caller.request(endpoint, body)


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
        stream([{"error": {"type": "overloaded_error"}}]),
        stream([{"choices": [{"delta": {"content": "ha"}}]}]),
        stream([{"choices": [{"delta": {"content": "ha"}}]}, {"error": {"message": "lost"}}]),
        Raw(200, 'data: {"choices\n\n'),
    ],
)
@pytest.mark.parametrize("ask", [own, as_agent])
def test_an_outage_is_waited_out(through, trouble, ask):
    assert through(in_turn(*[trouble] * 3, "fine"), ask).text == "fine"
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
        (error(404, "no such model"), "`name` or `base_url`"),
    ],
)
def test_a_dead_account_stops_at_once_with_the_cause(through, reply, cause):
    with pytest.raises(ProviderError, match=cause) as stop:
        through(lambda r: reply, own)
    assert len(through.requests) <= 2  # the request, and a control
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


def test_a_malformed_field_is_the_senders_fault_and_does_not_stop_the_run(through):
    for endpoint, body in [("responses", {"input": 2}), ("chat/completions", {"messages": 2})]:
        with pytest.raises(RequestRejected):
            through(unless_control(error(400)), partial(send, endpoint, body), api="chat")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(400, "You have reached your specified API usage limits."), "quota"),
        (Raw(400, [{"error": {"message": "API key not valid"}}]), "key was refused"),
        (error(400, "This organization has been disabled."), "disabled"),
        (error(422, "Words that no vendor has used yet."), "plainest request"),
    ],
)
@pytest.mark.parametrize("ask", [own, as_agent])
def test_a_refusal_of_every_request_is_never_one_requests_failure(through, reply, cause, ask):
    async def use(client, caller):
        await ask(client, caller)
        await ask(client, caller)

    with pytest.raises(ProviderError, match=cause):
        through(in_turn("fine", reply), use)


@pytest.mark.parametrize(
    "trouble",
    [*map(error, (400, 401, 403, 404, 408, 500, 502, 503, 504, 529)), Raw(None), Raw(200, "<p>")],
)
def test_a_request_that_fails_while_others_work_is_refused_to_its_sender(through, trouble):
    with pytest.raises(RequestRejected):
        through(unless_control(trouble), as_agent)


def test_a_rate_limit_is_one_requests_fault_only_once_the_patience_is_used_up(through):
    assert through(unless_control(*[error(429)] * 30, "fine"), as_agent).text == "fine"
    assert len(through.requests) == 31
    with pytest.raises(RequestRejected, match="keeps failing"):
        through(unless_control(error(429)), as_agent, patience=0.1, caller={"by_turn": True})


def test_a_provider_that_answers_only_trivial_requests_is_down(through):
    async def use(client, caller):
        await as_agent(client, caller)
        await as_agent(client, caller)

    with pytest.raises(ProviderError, match="patience"):
        through(unless_control("fine", error(504)), use, patience=0.2)


def test_a_key_that_fails_for_a_moment_costs_no_rollout(through):
    assert through(unless_control(error(401), "fine"), as_agent).text == "fine"


def test_requests_that_are_refused_together_share_their_controls(through):
    def script(request):
        time.sleep(0.05)
        return "OK" if is_control(request) else error(400)

    def use(client, caller):
        return asyncio.gather(
            *(as_agent(client, caller) for _ in range(40)), return_exceptions=True
        )

    assert all(isinstance(result, RequestRejected) for result in through(script, use))
    assert sum(map(is_control, through.requests)) < 20


@pytest.mark.parametrize("field", ["stream", "stream_options"])
def test_a_server_that_refuses_to_stream_is_asked_without(through, field):
    async def use(client, caller):
        return [(await own(client, caller)).text for _ in range(2)]

    assert through(lambda r: error(422) if field in r else "fine", use) == ["fine", "fine"]
    assert [field in request for request in through.requests[-2:]] == [False, False]


def test_a_filtered_prompt_with_no_message_is_a_result(through):
    blocked = {"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]}

    async def use(client, caller):
        chunks = await client.chat.completions.create(model="m", messages=HELLO, stream=True)
        endings = [chunk.choices[0].finish_reason async for chunk in chunks]
        return endings[-1], (await own(client, caller)).filtered

    assert through(lambda r: blocked, use) == ("content_filter: PROHIBITED_CONTENT", True)
    assert len(through.requests) == 2


def test_geminis_wait_is_read_from_its_error():
    text = '{"error": {"code": 429, "details": [{"retryDelay": "7s"}]}}'
    assert fault_in(429, {}, text).wait == 7


@pytest.mark.parametrize("connection", ["close", "keep-alive"])
@pytest.mark.parametrize("reads", [True, False])
def test_the_gateway_tells_that_a_reply_went_unread(store, monkeypatch, connection, reads):
    monkeypatch.setattr(server, "LONG_WAIT", 0)

    def agent(origin, token):
        head = f"Host: x\r\nConnection: {connection}\r\nAuthorization: Bearer {token}"
        request = f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\nContent-Length: 2\r\n\r\n{{}}"
        with socket.create_connection(("127.0.0.1", int(origin.rpartition(":")[2]))) as link:
            link.sendall(request.encode())
            assert b"fine" in link.recv(2**16, 0 if reads else socket.MSG_PEEK)

    async def main(url):
        async with served(url, store) as (origin, token, caller):
            await asyncio.to_thread(agent, origin, token)
        return caller.missed_a_reply

    with Provider(lambda r: "fine") as provider:
        assert asyncio.run(main(provider.url)) is not reads


def test_an_agents_own_limit_that_no_name_makes_acceptable_is_its_own_error(through):
    def script(request):
        return error(400) if {"max_tokens", "max_completion_tokens"} & request.keys() else "OK"

    with pytest.raises(RequestRejected):
        through(script, partial(send, "chat/completions", {"messages": HELLO, "max_tokens": 9}))


@pytest.mark.parametrize("ask", [own, as_agent])
def test_a_connection_that_drops_within_a_reply_is_tried_again(through, ask):
    half = Raw(200, "data: {", {"Content-Length": 100, "Connection": "close"})
    assert through(in_turn(half, "fine"), ask).text == "fine"
