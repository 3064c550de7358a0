"""Conversations are append-only, outlive their context, and lose no ability in silence."""

import asyncio
import json
from itertools import pairwise

import pytest
from gateway.scripts import served
from gateway.vendors import KEY, PROTOCOLS, Said, Vendor
from support.provider import Raw, call, calls, error

from metaopt.editing.abilities import Abilities
from metaopt.editing.conversation import Conversation, NoTools
from metaopt.store import Store

TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
SHAPE = {"type": "json_schema", "json_schema": {"name": "edit", "schema": {"type": "object"}}}
READ = Said(calls=[("read", {})])


@pytest.fixture
def converse(tmp_path, monkeypatch):
    """Asks `turns` times, with a page of text for each tool call, and gives the last reply."""
    monkeypatch.setenv("REAL_KEY", KEY)

    def run(model, turns=1, api="chat", chars=300_000, **fields):
        run.abilities, pages = Abilities("default", chars, None), iter(range(turns))

        async def read(_):
            return f"page {next(pages)}: {'x' * 3000}"

        async def main():
            async with served(vendor.url, Store(tmp_path / "run.db"), api=api) as (_, _, caller):
                opening = lambda chars: ("Be brief.", "Read on.")  # noqa: E731
                conversation = Conversation(caller.gateway, "editor:1", run.abilities, opening)
                for _ in range(turns):
                    reply = await conversation.ask(**fields or {"tools": TOOLS})
                    await conversation.use_tools(read)
                    conversation.tell("Hurry.")
                return reply

        with Vendor(model) as vendor:
            run.seen, run.refusals = vendor.seen, vendor.refusals
            return asyncio.run(main())

    return run


def prompt_of(seen):
    return seen.body.get("messages") or seen.body.get("input") or seen.body["contents"]


@pytest.mark.parametrize("api", PROTOCOLS)
def test_each_request_extends_the_last_until_a_summary_starts_afresh(converse, api):
    def model(seen):
        return READ if "tools" in seen.body else "I have read the early pages."

    converse(model, turns=9, api=api, chars=20_000)
    assert not converse.refusals
    (summary,) = [n for n, seen in enumerate(converse.seen) if "tools" not in seen.body]
    for part in (converse.seen[:summary], converse.seen[summary + 1 :]):
        prompts = list(map(prompt_of, part))
        assert len(prompts) > 1
        assert all(new[: len(old)] == old for old, new in pairwise(prompts))
    fresh = converse.seen[summary + 1].text
    assert "page 0" in converse.seen[summary].text and "page 0" not in fresh
    assert "the early pages" in fresh and f"page {summary - 1}" in fresh
    assert ("cache_control" in fresh) == (api == "anthropic")


def test_an_overflow_starts_afresh_and_is_reported(converse, caplog):
    def model(seen):
        if len(seen.text) > 25_000:
            return error(400, code="context_length_exceeded")
        return READ if "tools" in seen.body else "Notes."

    assert converse(model, turns=12).message["tool_calls"]
    assert 12_000 < converse.abilities.context_chars < 25_000
    assert "has a small context" in caplog.text


@pytest.mark.parametrize("fields", [{"tools": TOOLS}, {"response_format": SHAPE}])
def test_one_bad_reply_turns_nothing_off(converse, caplog, fields):
    def model(seen):
        return error(400, "Failed to call a function") if len(converse.seen) == 1 else "fine"

    assert converse(model, **fields).text == "fine"
    assert fields.keys() <= converse.seen[-1].body.keys()
    assert (converse.abilities.tools, converse.abilities.schemas) == (None, True)
    assert not caplog.text


def test_a_refusal_that_is_not_about_the_tools_costs_them_only_once(converse, caplog):
    with pytest.raises(NoTools):
        converse(lambda seen: error(400, "a tool, say") if "Read on" in seen.text else READ)
    assert converse.abilities.tools is None
    assert "for one conversation" in caplog.text


def test_tools_that_are_always_refused_are_given_up_aloud(converse, caplog):
    with pytest.raises(NoTools):
        converse(lambda seen: Raw(404, "No endpoints found") if "tools" in seen.body else "OK")
    assert converse.abilities.tools is False
    assert "goes on without tools" in caplog.text


def test_a_schema_that_is_always_refused_is_given_up_aloud(converse, caplog):
    def model(seen):
        return error(400) if "response_format" in seen.body else "{}"

    assert converse(model, response_format=SHAPE).text == "{}"
    assert "no longer held to a JSON schema" in caplog.text


def test_an_editor_that_once_answers_in_prose_is_offered_its_tools_again(edit):
    step = {"action": "append", "path": "prompt.md", "new": "Know how to shout."}
    plan = json.dumps({"summary": "Shout", "edits": [step]})
    note = call("write_file", path="note.md", content="x", create=True)
    edit("Hello!", "Hello!", plan, calls(note, call("finish", summary="Note")), edits=2)
    assert ["tools" in request for request in edit.heard] == [True, True, False, True]
