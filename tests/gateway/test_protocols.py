"""Each protocol, with its vendor's SDK as the agent and a strict provider behind the gateway."""

import json
import re
import time
from functools import partial
from itertools import product

import anthropic
import openai
import pytest
from gateway import agents
from gateway.agents import AGENTS, ANSWER, QUESTION, SCHEMA, weather_model
from gateway.vendors import PROTOCOLS, TYPES, Said, Seen, stream
from google.genai import errors as gemini_errors
from support.provider import Raw

from metaopt.chat import ToolCall
from metaopt.errors import ContextOverflow, RequestRejected
from metaopt.gateway import protocols, server
from metaopt.gateway.protocols.bridge import translate_reply
from metaopt.gateway.reader import ReplyReader
from metaopt.gateway.transcript import Turn, read_call

APIS = list(PROTOCOLS)
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
REFUSALS = (openai.APIStatusError, anthropic.APIStatusError, gemini_errors.APIError)


async def own_conversation(caller):
    messages = [{"role": "system", "content": "Be brief."}, QUESTION]
    first = await caller.chat("default", messages, tools=TOOLS)
    calls = first.message["tool_calls"]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "5"} for call in calls]
    second = await caller.chat("default", [*messages, first.message, *results], tools=TOOLS)
    return first.text, [json.loads(call["function"]["arguments"]) for call in calls], second.text


@pytest.mark.parametrize(("streamed", "streams"), [(False, True), (True, True), (True, False)])
@pytest.mark.parametrize("api", APIS)
def test_an_agent_on_its_vendors_sdk_runs_unchanged(strictly, store, api, streamed, streams):
    agent = partial(AGENTS[api], stream=streamed, echo=True)
    assert strictly(weather_model, agent, api, streams=streams) == ANSWER
    assert [seen.api for seen in strictly.seen] == [api, api]
    for seen in strictly.seen:
        assert "default-model" in seen.path + seen.text
        assert bool(seen.body.get("stream") or "alt=sse" in seen.path) == streamed
    spent = store.spent()
    assert (spent.calls, spent.input_tokens, spent.output_tokens) == (2, 2000, 100)


def test_a_native_request_is_passed_on_as_it_came(strictly):
    strictly(weather_model, AGENTS["anthropic"], "anthropic", dollars=1.0)
    first = strictly.seen[0]
    assert first.body == {
        "model": "default-model",
        "max_tokens": 4096,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
        "thinking": {"type": "adaptive"},
        "messages": [QUESTION],
    }
    assert (first.path, first.headers["anthropic-beta"]) == ("/v1/messages?beta=true", "some-beta")


@pytest.mark.parametrize("api", APIS)
def test_a_rate_limit_never_reaches_the_agent(strictly, api):
    def model(seen):
        return Raw(429, "slow down") if len(strictly.seen) < 4 else weather_model(seen)

    assert strictly(model, partial(AGENTS[api], echo=True), api) == ANSWER


@pytest.mark.parametrize("api", APIS)
def test_a_trace_reads_the_same_in_every_protocol(strictly, store, api):
    strictly(weather_model, partial(AGENTS[api], stream=True, echo=True), api)
    first, second = map(read_call, store.calls.trace("scope"))
    calls = tuple(ToolCall("weather", f'{{"city": "{city}"}}') for city in ("Oslo", "Bergen"))
    thinking = "" if api == "chat" else "Thinking it over."
    assert first.sent == [Turn("system", "Be brief."), Turn("user", QUESTION["content"])]
    assert first.received == [Turn("assistant", "Looking.", thinking, calls)]
    assert second.sent[:3] == first.sent + first.received
    assert [(turn.role, "5" in turn.text) for turn in second.sent[3:]] == [("tool", True)] * 2
    assert (second.received[0].text, second.endings) == (ANSWER, [])
    assert "tools" in first.settings


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize(
    ("api", "sdk"),
    [("chat", "OpenAI"), ("responses", "OpenAI"), ("anthropic", "Anthropic"), ("gemini", "genai")],
)
def test_our_own_roles_call_tools_in_every_protocol(strictly, api, sdk, streams):
    said = strictly(weather_model, own_conversation, api, streams=streams)
    assert said == ("Looking.", [{"city": "Oslo"}, {"city": "Bergen"}], ANSWER)
    assert [sdk in seen.headers["user-agent"] for seen in strictly.seen] == [True, True]
    assert all(("cache_control" in seen.body) == (api == "anthropic") for seen in strictly.seen)
    assert not strictly.refusals


@pytest.mark.parametrize("api", APIS)
def test_our_own_call_asks_for_a_schema_and_does_without_a_temperature(strictly, api):
    async def ask(caller):
        shape = {"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}}
        fields = {"response_format": shape, "temperature": 0, "max_tokens": 500}
        return [(await caller.chat("default", [QUESTION], **fields)).text for _ in range(2)]

    assert strictly(lambda seen: "{}", ask, api) == ["{}", "{}"]
    before, last = strictly.seen[-2:]
    assert before.body == last.body
    assert '"city": {"type": "string"}' in last.text
    assert ": 500" in last.text
    assert "cache_control" not in last.text


@pytest.mark.parametrize("ending", ["length", "filtered"])
@pytest.mark.parametrize("api", APIS)
def test_a_reply_that_is_filtered_or_cut_off_is_a_result(strictly, store, api, ending):
    async def ask(caller):
        return await caller.chat("default", [QUESTION])

    reply = strictly(lambda seen: Said(ending=ending), ask, api)
    assert (reply.cut_off, reply.filtered) == (ending == "length", ending == "filtered")
    assert len(strictly.seen) == 1
    assert read_call(store.calls.trace("scope")[0]).endings != []


@pytest.mark.parametrize("echo", [True, False])
@pytest.mark.parametrize(
    ("speaks", "api"),
    [
        *[("responses", api) for api in ("chat", "anthropic", "gemini")],
        *[("chat", api) for api in ("anthropic", "gemini")],
    ],
)
def test_a_translated_conversation_keeps_its_reasoning_and_params(strictly, speaks, api, echo):
    agent = partial(AGENTS[speaks], stream=echo, echo=echo)
    assert strictly(weather_model, agent, api, params={"reasoning_effort": "low"}) == ANSWER
    assert [seen.api for seen in strictly.seen] == [api, api]
    assert all('"low"' in seen.text.lower() for seen in strictly.seen)


@pytest.mark.parametrize(
    "params",
    [
        {"reasoning_effort": "low", "max_completion_tokens": 2000},
        {"reasoning": {"effort": "low"}, "max_output_tokens": 2000},
        {"output_config": {"effort": "low"}, "max_tokens": 2000},
    ],
)
@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("chat", {"reasoning_effort": "low", "max_completion_tokens": 2000}),
        ("responses", {"reasoning": {"effort": "low"}, "max_output_tokens": 2000}),
        ("anthropic", {"output_config": {"effort": "low"}, "max_tokens": 2000}),
        (
            "gemini",
            {
                "generationConfig": {
                    "thinkingConfig": {"thinkingLevel": "LOW"},
                    "maxOutputTokens": 2000,
                }
            },
        ),
    ],
)
def test_params_are_given_once_and_sent_in_each_protocols_words(strictly, params, api, fields):
    strictly(lambda seen: "OK", AGENTS[api], api, params=params)
    assert {name: strictly.seen[-1].body.get(name) for name in fields} == fields


def test_a_param_that_a_protocol_lacks_is_left_out_aloud(strictly, caplog):
    strictly(weather_model, own_conversation, "responses", params={"seed": 1})
    assert [record.message.count("has no seed") for record in caplog.records] == [1]


def test_tools_move_to_responses_when_chat_completions_refuses_them(strictly):
    def model(seen):
        if seen.api == "chat" and "tools" in seen.body:
            return Raw(400, {"error": {"message": "To use function tools, use /v1/responses."}})
        return weather_model(seen)

    assert strictly(model, own_conversation, serves=["chat", "responses"])[-1] == ANSWER
    apis = [seen.api for seen in strictly.seen if "tools" in seen.body]
    assert apis[apis.index("responses") :] == ["responses", "responses"]


def test_a_404_for_one_item_does_not_turn_the_protocol_off(strictly):
    def agent(origin, token):
        client = agents.openai_client(origin, token)
        with pytest.raises(openai.NotFoundError, match="rs_1"):
            client.responses.create(model="any", input=[{"type": "item_reference", "id": "rs_1"}])
        return client.responses.create(model="any", input="hi").output_text

    def model(seen):
        return Raw(404, {"error": {"message": "No item rs_1."}}) if "rs_1" in seen.text else "hello"

    assert strictly(model, agent, serves=["chat", "responses"]) == "hello"
    assert {seen.api for seen in strictly.seen} == {"responses"}


@pytest.mark.parametrize("speaks", ["anthropic", "gemini"])
def test_an_agent_is_told_when_no_model_speaks_its_protocol(strictly, speaks):
    with pytest.raises(REFUSALS, match="does not serve"):
        strictly(lambda seen: "OK", AGENTS[speaks], serves=["chat"])


@pytest.mark.parametrize("api", APIS)
def test_a_refusal_reaches_the_agent_in_the_providers_words(strictly, api):
    def model(seen):
        return "OK" if seen.is_control else Raw(400, PROTOCOLS[api].error("Flagged: 42."))

    with pytest.raises(REFUSALS, match=r"Flagged: 42\."):
        strictly(model, AGENTS[api], api)
    assert not strictly.caller.fault.done()


def test_the_hosted_tools_of_every_vendor_need_the_network_grant(strictly):
    def agent(origin, token):
        search = {"type": "web_search_20260318", "name": "web_search"}
        with pytest.raises(anthropic.BadRequestError, match="network = true"):
            agents.anthropic_client(origin, token).messages.create(
                model="any", max_tokens=10, messages=[QUESTION], tools=[search]
            )
        with (
            agents.gemini_client(origin, token) as client,
            pytest.raises(REFUSALS, match="network"),
        ):
            config = {"tools": [{"google_search": {}}]}
            client.models.generate_content(model="any", contents="hi", config=config)
        late = {"type": "additional_tools", "role": "developer", "tools": [{"type": "web_search"}]}
        with pytest.raises(openai.BadRequestError, match="network = true"):
            agents.openai_client(origin, token).responses.create(model="any", input=[late])

    strictly(weather_model, agent, serves=APIS)
    assert not strictly.seen


def test_every_sdk_can_list_the_models(strictly):
    def agent(origin, token):
        with agents.gemini_client(origin, token) as client:
            return [
                *(model.id for model in agents.openai_client(origin, token).models.list()),
                *(model.id for model in agents.anthropic_client(origin, token).models.list()),
                *(model.name for model in client.models.list()),
            ]

    assert strictly(weather_model, agent, "chat") == ["default", "default", "models/default"]


def test_counting_tokens_is_free_and_embedding_is_not(through):
    def script(request):
        if "count_tokens" in request["path"]:
            return {"input_tokens": 7}
        if "countTokens" in request["path"]:
            return {"totalTokens": 8}
        return {"embeddings": [{"values": [0.5]}]}

    async def use(client, _):
        origin, token = str(client.base_url).removesuffix("/v1/"), client.api_key
        async with anthropic.AsyncAnthropic(base_url=origin, api_key=token) as claude:
            counted = await claude.messages.count_tokens(model="any", messages=[QUESTION])
        async with agents.gemini_client(origin, token).aio as gemini:
            total = await gemini.models.count_tokens(model="any", contents="hi")
            free = through.store.spent().dollars
            vectors = await gemini.models.embed_content(model="any", contents="hi")
        return counted.input_tokens, total.total_tokens, free, vectors.embeddings[0].values

    assert through(script, use) == (7, 8, 0, [0.5])
    assert through.requests[-1]["requests"][0]["model"] == "models/default-model"
    assert through.store.spent().dollars > 0


@pytest.mark.parametrize("refused", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_stream_is_kept_alive_while_the_model_thinks(strictly, monkeypatch, api, refused):
    monkeypatch.setattr(server, "KEEP_ALIVE", 0.01)

    def model(seen):
        time.sleep(0.05)
        return Raw(400, "Flagged.") if refused and not seen.is_control else "OK"

    agent = partial(AGENTS[api], stream=True)
    if refused:
        with pytest.raises((openai.APIError, *REFUSALS), match="Flagged"):
            strictly(model, agent, api)
    else:
        assert strictly(model, agent, api) == "OK"


@pytest.mark.parametrize("ending", ["stop", "length", "filtered"])
@pytest.mark.parametrize(
    ("speaks", "api"), [*product(["chat", "responses"], APIS), ("anthropic",) * 2, ("gemini",) * 2]
)
def test_what_the_gateway_writes_fits_the_sdks_own_types(speaks, api, ending):
    asked, route = protocols.APIS[speaks], protocols.APIS[api]
    request = asked.from_chat({"model": "m", "messages": [QUESTION], "tools": TOOLS})
    said = Said("Looking.", [("weather", {})] if ending == "stop" else [], ending)
    reply = PROTOCOLS[api].reply(Seen(api, "", {}, {"model": "m", "messages": []}), said)
    if route is not asked:
        reply = translate_reply(asked, route, request, reply, (1, 1))
    whole, event = TYPES[speaks]
    whole.model_validate(reply)
    events = re.findall(r"^data: (\{.*)", asked.as_stream(request, reply), re.MULTILINE)
    assert [event.validate_json(text) for text in events]


@pytest.mark.parametrize(
    ("deltas", "message"),
    [
        (  # Gemini numbers no call.
            [{"tool_calls": [{"id": n, "function": {"name": n, "arguments": "{}"}}]} for n in "ab"],
            {"tool_calls": [{"id": n, "function": {"name": n, "arguments": "{}"}} for n in "ab"]},
        ),
        (  # OpenRouter signs its reasoning at the end.
            [
                {"reasoning_details": [{"type": "text", "index": 0, **piece}]}
                for piece in ({"text": "a"}, {"text": "b"}, {"signature": "s"})
            ],
            {"reasoning_details": [{"type": "text", "index": 0, "text": "ab", "signature": "s"}]},
        ),
        (  # Mistral turns from parts to text.
            [{"content": ""}, {"content": [{"type": "text", "text": "a"}]}, {"content": "b"}],
            {"content": [{"type": "text", "text": text} for text in "ab"]},
        ),
        ([{"content": "é\r\n"}, {"content": None}, {"content": "😀"}], {"content": "é\r\n😀"}),
    ],
)
@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_a_stream_is_put_together_however_it_is_split(deltas, message, size):
    events = (json.dumps({"choices": [{"delta": delta}]}, ensure_ascii=False) for delta in deltas)
    data = "".join(f": wait\n\ndata: {event}\n\n" for event in (*events, "[DONE]")).encode()
    reader = ReplyReader(protocols.CHAT, ())
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    (choice,) = reader.finish(200, {})["choices"]
    assert choice["message"] == {"role": "assistant", "content": None} | message


def test_namespaces_and_free_text_tools_are_bridged_as_functions(strictly):
    def agent(origin, token):
        patch = {"type": "custom", "name": "patch"}
        tools = [{"type": "namespace", "name": "files", "description": "", "tools": [patch]}]
        create = partial(agents.openai_client(origin, token).responses.create, model="m")
        (call,) = create(input=[QUESTION], tools=tools).output
        result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "done"}
        create(input=[QUESTION, call.to_dict(), result], tools=tools)
        return call.type, call.namespace, call.name, call.input

    said = Said(calls=[("files__patch", {"input": "+a"})])
    assert strictly(lambda seen: said, agent, "chat") == (
        "custom_tool_call",
        "files",
        "patch",
        "+a",
    )
    sent_back = strictly.seen[-1].body["messages"][1]["tool_calls"][0]["function"]
    assert sent_back == {"name": "files__patch", "arguments": '{"input": "+a"}'}


def broken_off(seen, *more):
    """The first events of a reply, and then `more`."""
    protocol = PROTOCOLS[seen.api]
    return stream([*list(protocol.events(seen, protocol.reply(seen, Said("half"))))[:2], *more])


@pytest.mark.parametrize(
    "trouble",
    [
        lambda seen: Raw(429, {"error": {"code": 429, "message": "Slow down."}}),
        lambda seen: Raw(502, "<html>Bad gateway</html>"),
        lambda seen: Raw(200, "<html>Please sign in</html>"),
        lambda seen: Raw(None),
        broken_off,
        lambda seen: broken_off(seen, {"error": {"code": 503, "type": "overloaded_error"}}),
    ],
)
@pytest.mark.parametrize("api", APIS)
def test_our_own_roles_wait_out_trouble_in_every_protocol(strictly, api, trouble):
    def model(seen):
        return trouble(seen) if len(strictly.seen) == 1 else weather_model(seen)

    assert strictly(model, own_conversation, api)[-1] == ANSWER
    assert len(strictly.seen) == 3


@pytest.mark.parametrize(
    ("api", "message"),
    [
        ("responses", "Your input exceeds the context window of this model."),
        ("anthropic", "prompt is too long: 1000001 tokens > 1000000 maximum"),
        ("gemini", "The input token count exceeds the maximum number of tokens allowed."),
    ],
)
def test_each_vendors_overflow_is_known(strictly, api, message):
    with pytest.raises(ContextOverflow):
        strictly(lambda seen: Raw(400, PROTOCOLS[api].error(message)), own_conversation, api)


def test_a_response_that_failed_for_its_prompt_is_not_an_outage(strictly):
    failed = {"status": "failed", "output": [], "error": {"code": "invalid_prompt", "message": ""}}
    events = stream([{"type": "response.failed", "response": failed}])
    with pytest.raises(RequestRejected, match="invalid_prompt"):
        strictly(lambda seen: "OK" if seen.is_control else events, own_conversation, "responses")
    assert len(strictly.seen) == 2


@pytest.mark.parametrize("streamed", [True, False])
def test_googles_sdk_makes_no_call_of_its_own_and_drops_no_field(strictly, streamed):
    part = {"text": "So far", "thoughtSignature": "+/8=", "newState": ""}
    candidate = {"content": {"role": "model", "parts": [part]}, "continuationToken": "AAAA"}
    unfinished = {"candidates": [candidate | {"finishReason": "CONTINUATION"}]}
    first = stream([unfinished]) if streamed else Raw(200, unfinished)

    async def ask(caller):
        return await caller.chat("default", [QUESTION], stream=streamed)

    reply = strictly(lambda seen: "OK" if strictly.seen[1:] else first, ask, "gemini")
    assert reply.cut_off and len(strictly.seen) == 1
    sent_back = protocols.GEMINI.from_chat({"model": "m", "messages": [reply.message]})
    assert sent_back["contents"] == [candidate["content"]]
