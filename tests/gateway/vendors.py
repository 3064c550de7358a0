"""A strict provider on loopback, which speaks all four protocols and refuses what their vendors do.

Its requests may hold only the fields that the vendor's SDK knows, and its replies and events are
checked against that SDK's types.
"""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from itertools import count

import anthropic.types as claude
import openai.types.chat as chat
import openai.types.responses as responses
from anthropic.types.beta import message_create_params as beta_message_params
from google.genai import types as gemini
from pydantic import TypeAdapter
from support.provider import Handler, Provider, Raw

KEY = "sk-real-key-0123456789"
IDS = count()
INPUT_TOKENS, CACHED_TOKENS, WRITTEN_TOKENS, OUTPUT_TOKENS = 1000, 600, 300, 50
CLAUDE_EVENT = TypeAdapter(claude.RawMessageStreamEvent)
RESPONSE_EVENT = TypeAdapter(responses.ResponseStreamEvent)
TYPES = {  # of a whole reply, and of an event
    "chat": (chat.ChatCompletion, TypeAdapter(chat.ChatCompletionChunk)),
    "responses": (responses.Response, RESPONSE_EVENT),
    "anthropic": (claude.Message, CLAUDE_EVENT),
    "gemini": (gemini.GenerateContentResponse, TypeAdapter(gemini.GenerateContentResponse)),
}


@dataclass
class Said:
    """What the model writes."""

    text: str = ""
    calls: list = field(default_factory=list)  # of names and arguments
    ending: str = "stop"  # or "length" or "filtered"


@dataclass
class Seen:
    """A request, as the provider got it."""

    api: str
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        return json.dumps(self.body)

    @property
    def is_control(self):
        return "Say OK" in self.text

    @property
    def has_tool_result(self):
        marks = ('"role": "tool"', '_call_output"', '"tool_result"', '"functionResponse"')
        return any(mark in self.text for mark in marks)


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


def require_known(body, fields):
    require(not (unknown := body.keys() - set(fields)), f"Unknown parameter: {sorted(unknown)}")


def signature(*preceding):
    """Reasoning is bound to what came before it, so it shows any change there."""
    digest = hashlib.sha256(json.dumps(preceding, sort_keys=True).encode()).hexdigest()
    return base64.b64encode(digest[:24].encode()).decode()


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class Chat:
    """As OpenAI serves a reasoning model. Its reasoning must come back, as DeepSeek's must."""

    def check(self, seen):
        body = seen.body
        require_known(
            body, chat.completion_create_params.CompletionCreateParamsStreaming.__annotations__
        )
        require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'.")
        require(body.get("temperature", 1) == 1, "Unsupported value: 'temperature'.")
        for before, message in zip([{}, *body["messages"]], body["messages"], strict=False):
            known = ("role", "content", "tool_calls", "tool_call_id", "reasoning_content")
            require_known(message, known)
            require(message.get("tool_calls") != [], "Empty array: tool_calls.")
            require((before.get("role"), message["role"]) != ("tool", "user"), "Unexpected role.")
            if message.get("tool_calls"):
                require(message.get("reasoning_content") == "", "Missing reasoning_content.")
                signed = message["tool_calls"][0].get("extra_content")
                require(signed == {"google": {"thought_signature": "c2ln"}}, "Missing signature.")

    def reply(self, seen, said):
        message = {"role": "assistant", "content": said.text or None, "reasoning_content": ""}
        signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
        for name, arguments in said.calls:
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": f"call_{next(IDS)}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call | signed)
        ending = {"filtered": "content_filter"}.get(said.ending, said.ending)
        details = {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": WRITTEN_TOKENS}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        usage |= {"total_tokens": sum(usage.values()), "prompt_tokens_details": details}
        choice = {"index": 0, "message": message}
        choice["finish_reason"] = "tool_calls" if said.calls else ending
        head = {"id": "c", "object": "chat.completion", "created": 1, "model": seen.body["model"]}
        chat.ChatCompletion.model_validate(reply := head | {"choices": [choice], "usage": usage})
        return reply

    def events(self, seen, reply):
        (choice,), head = reply["choices"], {k: reply[k] for k in ("id", "created", "model")}
        deltas = [{"role": "assistant", "reasoning_content": ""}]
        deltas += [{"content": half} for half in halves(choice["message"]["content"] or "") if half]
        for index, call in enumerate(choice["message"].get("tool_calls", [])):
            pieces = [call | {"function": call["function"] | {"arguments": ""}}]
            pieces += [
                {"function": {"arguments": h}} for h in halves(call["function"]["arguments"])
            ]
            deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
        parts = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        parts += [
            {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        ]
        if seen.body.get("stream_options", {}).get("include_usage"):
            parts.append({"choices": [], "usage": reply["usage"]})
        for part in parts:
            event = head | {"object": "chat.completion.chunk"} | part
            chat.ChatCompletionChunk.model_validate(event)
            yield event

    def error(self, message):
        return {"error": {"message": message, "type": "invalid_request_error"}}


class Responses(Chat):
    def check(self, seen):
        body = seen.body
        fields = responses.response_create_params.ResponseCreateParamsStreaming.__annotations__
        require_known(body, [*fields, "client_metadata"])
        require(body.get("temperature", 1) == 1, "Unsupported parameter: 'temperature'.")
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum.")
        require(all("name" in tool for tool in body.get("tools", [])), "Missing tools[].name.")
        items = body["input"] if isinstance(body["input"], list) else []
        for place, item in enumerate(items):
            if item.get("type") == "reasoning":
                require(item["encrypted_content"] == "c2ln", "The reasoning was changed.")
            if item.get("type") == "function_call":
                kinds = [earlier.get("type") for earlier in items[:place]]
                require("reasoning" in kinds, "A function_call lacks its reasoning item.")

    def reply(self, seen, said):
        summary = [{"type": "summary_text", "text": "Thinking it over."}]
        output = [{"type": "reasoning", "summary": summary, "encrypted_content": "c2ln"}]
        if said.text:
            part = {"type": "output_text", "text": said.text, "annotations": []}
            message = {"type": "message", "role": "assistant", "status": "completed"}
            output.append(message | {"content": [part]})
        for name, arguments in said.calls:
            call = {"type": "function_call", "call_id": f"call_{next(IDS)}", "name": name}
            output.append(call | {"arguments": json.dumps(arguments)})
        reason = {"length": "max_output_tokens", "filtered": "content_filter"}.get(said.ending)
        details = {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": WRITTEN_TOKENS}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage |= {"total_tokens": sum(usage.values()), "input_tokens_details": details}
        reply = {
            "id": "resp",
            "object": "response",
            "created_at": 1,
            "model": seen.body["model"],
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": [item | {"id": f"item_{next(IDS)}"} for item in output],
            "usage": usage | {"output_tokens_details": {"reasoning_tokens": 20}},
        }
        responses.Response.model_validate(reply)
        return reply

    def events(self, seen, reply):
        events = [("created", {"response": reply | {"status": "in_progress", "output": []}})]
        for index, item in enumerate(reply["output"]):
            events.append(("output_item.done", {"output_index": index, "item": item}))
        for number, (kind, fields) in enumerate([*events, (reply["status"], {"response": reply})]):
            event = {"type": f"response.{kind}", "sequence_number": number, **fields}
            RESPONSE_EVENT.validate_python(event)
            yield event


class Anthropic:
    def check(self, seen):
        body = seen.body
        require(seen.headers.get("anthropic-version"), "anthropic-version: header is required")
        require_known(body, beta_message_params.MessageCreateParamsStreaming.__annotations__)
        require("max_tokens" in body, "max_tokens: Field required")
        require(body.get("stream") or body["max_tokens"] <= 21_333, "Streaming is required.")
        budget = body.get("thinking", {}).get("budget_tokens", 0)
        require(body["max_tokens"] > budget, "max_tokens must exceed thinking.budget_tokens")
        require(all("input_schema" in tool for tool in body.get("tools", [])), "No input_schema.")
        for place, turn in enumerate(body["messages"]):
            require(turn["content"], "messages: content must not be empty")
            blocks = turn["content"] if isinstance(turn["content"], list) else []
            require(all(block.get("text") != "" for block in blocks), "A text block is empty.")
            if uses := {block["id"] for block in blocks if block["type"] == "tool_use"}:
                expected = self.signature(body, place)
                require(blocks[0].get("signature") == expected, "Invalid signature in thinking.")
                results = body["messages"][place + 1]["content"][: len(uses)]
                require(
                    {r.get("tool_use_id") for r in results} == uses, "A tool_result is missing."
                )

    def signature(self, body, place):
        def text_of(turn):
            blocks = turn["content"] if isinstance(turn["content"], list) else [turn["content"]]
            return [b if isinstance(b, str) else b.get("text") or b.get("content") for b in blocks]

        return signature([text_of(turn) for turn in body["messages"][:place]])

    def reply(self, seen, said):
        signed = self.signature(seen.body, len(seen.body["messages"]))
        blocks = [{"type": "thinking", "thinking": "Thinking it over.", "signature": signed}]
        blocks += [{"type": "text", "text": said.text}] if said.text else []
        for name, arguments in said.calls:
            use = {"type": "tool_use", "id": f"toolu_{next(IDS)}", "name": name}
            blocks.append(use | {"input": arguments})
        endings = {"stop": "end_turn", "length": "max_tokens", "filtered": "refusal"}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        if "cache_control" in seen.text:
            usage["input_tokens"] -= CACHED_TOKENS + WRITTEN_TOKENS
            usage["cache_read_input_tokens"] = CACHED_TOKENS
            usage["cache_creation_input_tokens"] = WRITTEN_TOKENS
        reply = {"id": f"msg_{next(IDS)}", "type": "message", "role": "assistant", "usage": usage}
        reply |= {"model": seen.body["model"], "content": blocks, "stop_sequence": None}
        reply["stop_reason"] = "tool_use" if said.calls else endings[said.ending]
        claude.Message.model_validate(reply)
        return reply

    def events(self, seen, reply):
        opening = {
            "content": [],
            "stop_reason": None,
            "usage": reply["usage"] | {"output_tokens": 1},
        }
        events = [{"type": "message_start", "message": reply | opening}]
        for index, block in enumerate(reply["content"]):
            if block["type"] == "tool_use":
                empty, pieces = {"input": {}}, halves(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": half} for half in pieces]
            else:
                kind = block["type"]
                empty = dict.fromkeys(block.keys() - {"type"}, "")
                deltas = [{"type": f"{kind}_delta", kind: half} for half in halves(block[kind])]
            if "signature" in block:
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            start = {"type": "content_block_start", "content_block": block | empty}
            middle = [{"type": "content_block_delta", "delta": delta} for delta in deltas]
            events += [
                e | {"index": index} for e in (start, *middle, {"type": "content_block_stop"})
            ]
        end = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        events.append(
            {"type": "message_delta", "delta": end, "usage": {"output_tokens": OUTPUT_TOKENS}}
        )
        for event in (*events, {"type": "message_stop"}):
            CLAUDE_EVENT.validate_python(event)
            yield event
            yield {"type": "ping"}

    def error(self, message):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


class Gemini:
    def check(self, seen):
        body = seen.body
        require_known(
            body, ("contents", "systemInstruction", "tools", "toolConfig", "generationConfig")
        )
        gemini.GenerationConfig.model_validate(body.get("generationConfig", {}))
        for tool in body.get("tools", []):
            gemini.Tool.model_validate(tool)
        for turn in body["contents"]:
            content = gemini.Content.model_validate_json(json.dumps(turn))
            require(content.role in ("user", "model") and content.parts, "A turn is not valid.")
            if calls := [part for part in content.parts if part.function_call]:
                require(calls[0].thought_signature == b"\xfb\xff", "Missing a thought_signature.")

    def reply(self, seen, said):
        usage = {"promptTokenCount": INPUT_TOKENS, "cachedContentTokenCount": CACHED_TOKENS}
        reply = {"usageMetadata": usage, "modelVersion": "gemini"}
        if said.ending == "filtered":
            return reply | {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
        usage |= {"candidatesTokenCount": OUTPUT_TOKENS - 20, "thoughtsTokenCount": 20}
        parts = [{"text": "Thinking it over.", "thought": True}]
        parts += [{"text": said.text}] if said.text else []
        for name, arguments in said.calls:
            parts.append(
                {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": "+/8="}
            )
        ending = "MAX_TOKENS" if said.ending == "length" else "STOP"
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": ending}
        gemini.GenerateContentResponse.model_validate(reply := reply | {"candidates": [candidate]})
        return reply

    def events(self, seen, reply):
        for candidate in reply.get("candidates", []):
            for part in candidate["content"]["parts"]:
                pieces = (
                    [part | {"text": h} for h in halves(part["text"])] if "text" in part else [part]
                )
                for piece in pieces:
                    yield {"candidates": [{"content": {"role": "model", "parts": [piece]}}]}
            reply = reply | {"candidates": [{"finishReason": candidate["finishReason"]}]}
        yield reply

    def error(self, message):
        return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}


PROTOCOLS = {"chat": Chat(), "responses": Responses(), "anthropic": Anthropic(), "gemini": Gemini()}
PATHS = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "anthropic",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
}


class Vendor(Provider):
    """`model(seen)` gives a text, a Said or a Raw. With `streams` off, every reply comes whole."""

    def __init__(self, model, serves=tuple(PROTOCOLS), streams=True):
        super().__init__(self.answer)
        self.RequestHandlerClass = HeaderKeepingHandler
        self.model, self.serves, self.streams = model, serves, streams
        self.seen, self.refusals = [], []
        self.origin = self.url.removesuffix("/v1")

    def answer(self, request):
        body = {name: value for name, value in request.items() if name not in ("path", "key")}
        path, headers = request["path"]
        api = next((PATHS[end] for end in PATHS if path.partition("?")[0].endswith(end)), None)
        self.seen.append(seen := Seen(api, path, headers, body))
        if api not in self.serves:
            return Raw(404, "Not Found")
        protocol = PROTOCOLS[api]
        keys = {"anthropic": ("x-api-key", KEY), "gemini": ("x-goog-api-key", KEY)}
        if keys.get(api, ("authorization", f"Bearer {KEY}")) not in headers.items():
            return Raw(401, protocol.error("Invalid API key."))
        try:
            protocol.check(seen)
        except (Refused, ValueError, LookupError) as refusal:
            self.refusals.append(str(refusal))
            return Raw(400, protocol.error(str(refusal)))
        said = self.model(seen)
        if isinstance(said, Raw):
            return said
        reply = protocol.reply(seen, Said(said) if isinstance(said, str) else said)
        if not (self.streams and (body.get("stream") or "alt=sse" in path)):
            return Raw(200, reply, {"Content-Type": "application/json"})
        return stream(protocol.events(seen, reply), "data: [DONE]\n\n" if api == "chat" else "")


def stream(events, end=""):
    lines = [
        (f"event: {event['type']}\r\n" if "type" in event else "") + f"data: {json.dumps(event)}"
        for event in events
    ]
    text = "".join(f"{line}\r\n\r\n" for line in lines) + end
    return Raw(200, text, {"Content-Type": "text/event-stream"})


class HeaderKeepingHandler(Handler):
    def do_POST(self):
        self.path = self.path, {name.lower(): value for name, value in self.headers.items()}
        super().do_POST()
