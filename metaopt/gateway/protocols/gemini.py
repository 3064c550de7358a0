"""Google's Gemini API. The model and the wish for a stream travel in the path."""

from __future__ import annotations

import base64
import json
import re
import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult

from pydantic.alias_generators import to_camel

from metaopt.chat import content_text
from metaopt.gateway.protocols.base import (
    CONTROL_PROMPT,
    HEADERS,
    Assembler,
    Body,
    Endpoint,
    FieldPath,
    ModelApi,
    append_text,
    are_tables,
    chat_choice,
    chat_message,
    content_parts,
    event_stream,
    joined,
    kept_content,
    lookup,
    positive,
    split_data_url,
    tool_call,
    without,
)

CONFIG = "generationConfig"
VERSIONED = re.compile(r"(.*?)(?:/(v1(?:alpha|beta)?\d*)(?:/openai)?)?/?")
CALLERS_TOOLS = ("functionDeclarations", "computerUse")
FILTERED = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|ARMOR")
LEVELS = {"none": "MINIMAL", "max": "XHIGH"}  # The other efforts have the same names here.
MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
OWN_ID = "metaopt-"  # starts the id of a call to which the model gave none
# Google's stand-in for the signature of a call that another model made.
NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
STATUSES = {401: "UNAUTHENTICATED", 404: "NOT_FOUND"}


def root_and_version(base: SplitResult) -> tuple[str, str]:
    found = VERSIONED.fullmatch(base.path)
    assert found  # The pattern matches any path.
    # `/v1` is how an OpenAI-style address ends, and Google's own `/v1` lacks most features.
    return found[1], found[2] if found[2] not in (None, "v1") else "v1beta"


class GeminiEndpoint(Endpoint):
    def path(self, base: SplitResult, request: Body) -> str:
        return "/".join([*root_and_version(base), self.method_path(request)])

    def method_path(self, request: Body) -> str:
        """The part of the path that follows the API's version."""
        method = "streamGenerateContent?alt=sse" if request.get("stream") else self.name
        return f"{_resource(request['model'])}:{method}"

    def headers(self, base: SplitResult, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def error_body(self, status: int, message: str, overflow: bool = False) -> Body:
        kind = STATUSES.get(status, "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": kind}}

    def pin(self, request: Body, model: str) -> Body:
        """The API takes both spellings of a field, so the one that is read here is settled on."""
        pinned: Body = _camel_keys(without(request, HEADERS)) | {"model": model}
        if CONFIG in pinned:
            pinned[CONFIG] = _camel_keys(pinned[CONFIG] or {})
        inner = {"model": _resource(model)}
        if "requests" in pinned:
            pinned["requests"] = [each | inner for each in pinned["requests"]]
        if "generateContentRequest" in pinned:
            pinned["generateContentRequest"] = pinned["generateContentRequest"] | inner
        return pinned

    def wire_body(self, request: Body) -> Body:
        return without(request, "model", "stream")

    def usage_of(self, reply: Body) -> Body:
        return {"usageMetadata": reply.get("usageMetadata")}


class GenerateContent(GeminiEndpoint, ModelApi):
    key = "gemini"
    title = "Google's Gemini API"
    settings = {
        "max_tokens": (CONFIG, "maxOutputTokens"),
        "temperature": (CONFIG, "temperature"),
        "top_p": (CONFIG, "topP"),
        "top_k": (CONFIG, "topK"),
        "stop": (CONFIG, "stopSequences"),
        "seed": (CONFIG, "seed"),
        "presence_penalty": (CONFIG, "presencePenalty"),
        "frequency_penalty": (CONFIG, "frequencyPenalty"),
        "reasoning_effort": (CONFIG, "thinkingConfig", "thinkingLevel"),
        "response_format": (CONFIG, "responseJsonSchema"),
    }
    prompt_fields = ("systemInstruction", "contents")
    stream_fields = {"stream": True}

    def hosted_tools(self, request: Body) -> list[str]:
        kinds = [kind for tool in _listed(request.get("tools")) for kind in _camel_keys(tool)]
        return [kind for kind in kinds if kind not in CALLERS_TOOLS]

    def is_complete(self, reply: Body) -> bool:
        """A blocked prompt gets a reason, and no candidate."""
        answered = are_tables(reply.get("candidates")) and reply["candidates"]
        return bool(answered or lookup(reply, ("promptFeedback", "blockReason")))

    def choices(self, request: Body) -> int:
        return positive(lookup(request, (CONFIG, "candidateCount"))) or 1

    def with_settings(self, request: Body, chat_fields: Mapping[str, Any]) -> Body:
        thinking = lookup(request, (CONFIG, "thinkingConfig"))
        if thinking and chat_fields.get(
            "reasoning_effort"
        ):  # A budget and a level exclude each other.
            thinking = without(_camel_keys(thinking), "thinkingBudget")
            request = request | {CONFIG: request[CONFIG] | {"thinkingConfig": thinking}}
        return super().with_settings(request, chat_fields)

    def _setting(self, name: str, path: FieldPath, value: Any) -> Body:
        if name == "reasoning_effort":
            value = LEVELS.get(value, value.upper())
        if name != "response_format":
            return super()._setting(name, path, value)
        config = {} if value["type"] == "text" else {"responseMimeType": "application/json"}
        schema = lookup(value, ("json_schema", "schema"))
        return {CONFIG: config | ({"responseJsonSchema": schema} if schema else {})}

    def is_cut_off(self, reply: Body) -> bool:
        return any(_ending(candidate) == "length" for candidate in reply.get("candidates") or [])

    def assembler(self) -> Assembler:
        return CandidateAssembler()

    def as_stream(self, request: Body, reply: Body) -> str:
        return event_stream([reply])

    def from_chat(self, chat: Body) -> Body:
        system, turns, names = [], list[Body](), dict[str, str]()
        for message in chat["messages"]:
            names |= {c["id"]: c["function"]["name"] for c in message.get("tool_calls") or []}
            if message["role"] in ("system", "developer"):
                system.append({"text": content_text(message["content"])})
            elif parts := kept_content(self, message) or _parts(message, names):
                role = "model" if message["role"] == "assistant" else "user"
                if not turns or turns[-1]["role"] != role:
                    turns.append({"role": role, "parts": []})
                turns[-1]["parts"] += parts
        request = {"model": chat["model"], "contents": turns}
        if system:
            request["systemInstruction"] = {"parts": system}
        if tools := chat.get("tools"):
            request["tools"] = [{"functionDeclarations": [_tool(t["function"]) for t in tools]}]
        if choice := chat.get("tool_choice"):
            request["toolConfig"] = {"functionCallingConfig": _tool_choice(choice)}
        return self.with_settings(request, chat)

    def chat_choices(self, reply: Body) -> list[Body]:
        choices = []
        for index, candidate in enumerate(reply.get("candidates") or [{"finishReason": "SAFETY"}]):
            parts = lookup(candidate, ("content", "parts")) or []
            choice = chat_choice(self, _message("assistant", parts), parts, _ending(candidate))
            choices.append(choice | {"index": index})
        return choices

    def chat_messages(self, request: Body) -> list[Body]:
        system = _listed(lookup(request, ("systemInstruction", "parts")))
        messages = [_message("system", system)] if system else []
        for turn in _listed(request["contents"]):
            parts = [_camel_keys(part) for part in _listed(turn.get("parts"))]
            for result in (p["functionResponse"] for p in parts if "functionResponse" in p):
                text = json.dumps(result.get("response"), ensure_ascii=False)
                messages.append(chat_message("tool", text))
            if others := [part for part in parts if "functionResponse" not in part]:
                role = "assistant" if turn.get("role") == "model" else "user"
                messages.append(_message(role, others))
        return messages


class CandidateAssembler(Assembler):
    def __init__(self) -> None:
        self._head: Body = {}
        self._candidates: dict[int, Body] = {}

    def add(self, event: Body) -> None:
        self._head |= without(event, "candidates")
        for piece in event.get("candidates") or []:
            candidate = self._candidates.setdefault(piece.get("index", 0), {})
            candidate |= without(piece, "content")
            for part in lookup(piece, ("content", "parts")) or []:
                parts = candidate.setdefault("content", {"role": "model", "parts": []})["parts"]
                # A part that is signed must stay as it is.
                plain = "text" in part and part.keys() <= {"text", "thought"}
                if plain and parts and without(parts[-1], "text") == without(part, "text"):
                    append_text(parts[-1], "text", part["text"])
                else:
                    parts.append(part)

    def reply(self, closed: bool) -> Body | None:
        candidates = [joined(self._candidates[index]) for index in sorted(self._candidates)]
        if not all(candidate.get("finishReason") for candidate in candidates):
            return None
        return self._head | ({"candidates": candidates} if candidates else {})


def _resource(model: str) -> str:
    return model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"


def _camel_keys(table: Body) -> Body:
    return {to_camel(name) if "_" in name else name: value for name, value in table.items()}


def _listed(value: Any) -> list[Body]:
    """The API takes a single item in place of a list."""
    return [value] if isinstance(value, dict) else value or []


def _ending(candidate: Body) -> str | None:
    reason = candidate.get("finishReason") or ""
    if reason in ("MAX_TOKENS", "CONTINUATION"):
        return "length"
    return "content_filter" if FILTERED.search(reason) else None


def _parts(message: Body, names: Mapping[str, str]) -> list[Body]:
    def identified(call_id: str) -> Body:
        return {"name": names[call_id]} | ({} if call_id.startswith(OWN_ID) else {"id": call_id})

    if message["role"] == "tool":
        result = {"response": {"output": content_text(message["content"])}}
        return [{"functionResponse": identified(message["tool_call_id"]) | result}]
    parts = [_part(part) for part in content_parts(message.get("content"))]
    for call in message.get("tool_calls") or []:
        arguments = {"args": json.loads(call["function"]["arguments"] or "{}")}
        called = identified(call["id"]) | arguments
        parts.append({"functionCall": called, "thoughtSignature": NO_SIGNATURE})
    return parts


def _part(part: Body) -> Body:
    if part["type"] == "text":
        return {"text": part["text"]}
    url = part["file"]["file_data"] if part["type"] == "file" else part["image_url"]["url"]
    if inline := split_data_url(url):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    return {"fileData": {"fileUri": url}}


def _tool(function: Body) -> Body:
    schema = {"parametersJsonSchema": function["parameters"]} if "parameters" in function else {}
    return without(function, "parameters", "strict") | schema


def _tool_choice(choice: Any) -> Body:
    if isinstance(choice, str):
        return {"mode": MODES[choice]}
    return {"mode": "ANY", "allowedFunctionNames": [choice["function"]["name"]]}


def _message(role: str, parts: list[Body]) -> Body:
    texts, thoughts, calls = [], [], []
    for part in parts:
        if call := part.get("functionCall"):
            call_id = call.get("id") or f"{OWN_ID}{uuid.uuid4().hex}"
            calls.append(tool_call(call_id, call["name"], call.get("args") or {}))
        elif part.get("thought"):
            thoughts.append(part.get("text") or "")
        elif "text" in part:
            texts.append(part["text"])
        else:
            texts += [f"[{kind}]" for kind in without(part, "thoughtSignature")]
    return chat_message(role, "".join(texts), "".join(thoughts), calls)


CONTENT = {"role": "user", "parts": [{"text": CONTROL_PROMPT}]}
USAGE = ("google", "default")
GEMINI = GenerateContent("generateContent", "candidates", {"contents": [CONTENT]}, USAGE)
GEMINI_EXTRAS = (
    GeminiEndpoint("countTokens", "totalTokens", {"contents": [CONTENT]}, None),
    GeminiEndpoint("embedContent", "embedding", {"content": CONTENT}, USAGE),
    GeminiEndpoint("batchEmbedContents", "embeddings", {"requests": [{"content": CONTENT}]}, USAGE),
)
