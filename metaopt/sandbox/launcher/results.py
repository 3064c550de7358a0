"""What a user's function returned, as an answer's text or as a grade's fields.

Entries and Python callables share this. It knows frameworks by their classes' names, and imports
none of them.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from io import IOBase
from operator import attrgetter
from typing import Any


class NoAnswer(TypeError):
    """What the agent returned cannot be read as an answer."""


def finished(result: Any) -> Any:
    """The result once it is awaited, for a caller with no event loop."""
    if not (isinstance(result, Awaitable) or _streams(result)):
        return result
    import asyncio

    return asyncio.run(awaited(result))


async def awaited(result: Any) -> Any:
    """Awaits a result and reads its stream, which only works in the loop that opened it."""
    while isinstance(result, Awaitable):
        result = await result
    if not _streams(result):
        return result
    if isinstance(result, AsyncIterable):
        return iter([piece async for piece in result])
    async for _ in result.stream_events():
        pass
    return result


def _streams(result: Any) -> bool:
    return isinstance(result, AsyncIterable) or type(result).__name__ == "RunResultStreaming"


def answer_text(result: Any) -> str:
    """Text as it is, a stream joined, a framework's result unwrapped, and other data as JSON."""
    value = _unwrapped(result)
    if value is None:
        inside = "" if result is None else f" inside {_name(result)}"
        raise NoAnswer(f"the agent returned None{inside}, and no answer")
    if _package(value) in FRAMEWORKS and not isinstance(value, str):
        raise _refusal(value)
    if not isinstance(value, (str, int, float, dict, list, tuple)):
        value = _data(value)
    if isinstance(value, str):
        return str.__str__(value)
    return json.dumps(value, ensure_ascii=False, default=_data)


def _unwrapped(value: Any) -> Any:
    if unwrap := _known(value, RESULTS):
        return _unwrapped(unwrap(value))
    if isinstance(value, Iterator) or _known(value, STREAMS):
        return _unwrapped(value.read()) if isinstance(value, IOBase) else _joined(value)
    if isinstance(value, list) and value and all(_package(v) == "anthropic" for v in value):
        return _text_in(value)
    messages = value.get("messages") if isinstance(value, dict) else None
    if isinstance(messages, list) and messages and _known(messages[-1], RESULTS):  # LangGraph
        structured = value.get("structured_response")
        return _unwrapped(messages[-1] if structured is None else structured)
    return value


def _data(value: Any) -> Any:
    """Something nearer to JSON, for a value that is not JSON yet."""
    if (inner := _unwrapped(value)) is not value:
        return inner
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="replace")
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=str)
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("model_dump", "tolist"):  # pydantic and numpy
        if hasattr(value, method):
            return getattr(value, method)()
    if fields := getattr(value, "__dataclass_fields__", None):
        return {name: getattr(value, name) for name in fields}
    # A date or a Decimal says how it is written. Any other object would give its repr.
    has_text = any("__str__" in vars(base) for base in type(value).__mro__[:-1])
    if has_text and not isinstance(value, BaseException):
        return str(value)
    raise _refusal(value)


def _refusal(value: Any) -> NoAnswer:
    return NoAnswer(
        f"the agent returned an object of type {_name(value)}, which cannot be read as an answer."
        " Return its text, or data that JSON can hold."
    )


def _joined(stream: Any) -> Any:
    pieces = list(stream)
    if pieces and _known(pieces[-1], ENDINGS):
        return _unwrapped(pieces[-1])
    texts = [text for text in map(_piece, pieces) if text]
    return texts[-1] if _is_cumulative(texts) else "".join(texts)


def _is_cumulative(texts: list[str]) -> bool:
    """Whether each piece repeats all the text so far. "1" and then "10" is more likely 110."""
    if not all(text.startswith(texts[at]) for at, text in enumerate(texts[1:])):
        return False
    versions = len(set(texts))
    return versions > 2 or (versions == 2 and not texts[0].isdigit() and len(texts[0]) > 1)


def _piece(piece: Any) -> str | None:
    if isinstance(piece, (bytes, bytearray)):
        return piece.decode(errors="replace")
    kind = getattr(piece, "type", None)
    if _package(piece) in ("openai", "anthropic") and isinstance(kind, str):  # an event
        if kind == "content_block_delta":
            return getattr(piece.delta, "text", None)
        return piece.delta if kind == "response.output_text.delta" else None
    text = _unwrapped(piece)
    if text is not None and not isinstance(text, str):
        raise NoAnswer(f"the agent's stream holds a {_name(piece)}. Yield the answer's text alone.")
    return text


def _text_in(parts: Any) -> Any:
    """A message's content, less its blocks of thinking and its tool calls."""
    if not isinstance(parts, list):
        return parts
    return "".join(
        part if isinstance(part, str) else _field(part, "text")
        for part in parts
        if isinstance(part, str) or _field(part, "type") == "text"
    )


def _chat_text(completion: Any) -> Any:
    return _chat_message(completion.choices[0].message) if completion.choices else None


def _chat_message(message: Any) -> Any:
    return getattr(message, "parsed", None) or message.content


def _chat_delta(chunk: Any) -> Any:
    return chunk.choices[0].delta.content if chunk.choices else None


def _prediction(prediction: Any) -> Any:
    """DSPy's one output field, or else all of them, without those that its modules add."""
    fields = dict(prediction.items())
    added = ("reasoning", "rationale", "trajectory", "context")
    outputs = {name: value for name, value in fields.items() if name not in added} or fields
    return next(iter(outputs.values())) if len(outputs) == 1 else outputs


# Each framework's result, by package and class. With no package, the class's name is enough.
RESULTS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("", "AgentRunResult"): attrgetter("output"),  # Pydantic AI
    ("pydantic_ai", "StreamedRunResultSync"): lambda result: result.get_output(),
    ("smolagents", "RunResult"): attrgetter("output"),
    ("", "RunResult"): attrgetter("final_output"),  # the OpenAI Agents SDK
    ("", "RunResultStreaming"): attrgetter("final_output"),
    ("", "AIMessage"): lambda message: _text_in(message.content),  # LangChain
    ("dspy", "Prediction"): _prediction,
    ("", "ChatCompletion"): _chat_text,
    ("", "ChatCompletionChunk"): _chat_delta,
    ("", "ChatCompletionMessage"): _chat_message,
    ("openai", "Response"): lambda r: getattr(r, "output_parsed", None) or r.output_text,
    ("anthropic", "Message"): lambda m: getattr(m, "parsed_output", None) or _text_in(m.content),
    ("", "GenerateContentResponse"): attrgetter("text"),
    ("litellm", "ModelResponse"): _chat_text,
    ("litellm", "ModelResponseStream"): _chat_delta,
    ("llama_index", "Response"): attrgetter("response"),
    ("llama_index", "AgentChatResponse"): attrgetter("response"),
    ("llama_index", "StreamingResponse"): attrgetter("response_gen"),
    ("llama_index", "AgentOutput"): lambda o: o.structured_response or o.response.content,
    ("llama_index", "CompletionResponse"): lambda r: r.text if r.delta is None else r.delta,
    ("llama_index", "ChatResponse"): lambda r: r.message.content if r.delta is None else r.delta,
    ("", "CrewOutput"): lambda output: output.pydantic or output.json_dict or output.raw,
    ("claude_agent_sdk", "ResultMessage"): attrgetter("result"),
}
STREAMS = dict.fromkeys([("openai", "Stream"), ("anthropic", "Stream")], True)
# A stream that ends in one of these has its whole answer there.
ENDINGS = dict.fromkeys([("dspy", "Prediction"), ("claude_agent_sdk", "ResultMessage")], True)
# Any other object of these packages would be graded as a dump of its fields, the input included.
FRAMEWORKS = {package for package, _ in RESULTS if package} | {
    *("agents", "langchain", "langchain_core", "langgraph", "crewai", "google", "ollama"),
    *("autogen_agentchat", "haystack", "agno", "mistralai", "groq", "cohere"),
}

# What graders call the parts of a grade: promptfoo, DSPy, LangSmith, LlamaIndex, Pydantic Evals.
GRADE_FIELDS = {
    "passed": ("passed", "pass", "pass_", "passing"),
    "score": ("score", "value"),
    "feedback": ("feedback", "reason", "comment", "explanation", "reasoning"),
    "error": ("error", "invalid_reason"),
}


def grade_fields(result: Any) -> Any:
    """A grader's mapping or object with its parts under our names. Anything else is unchanged."""
    if isinstance(result, (str, int, float)) or type(result) in (list, tuple):
        return result
    fields = {}
    for ours, names in GRADE_FIELDS.items():
        values = (_field(result, name) for name in names)
        if (value := next((v for v in values if v is not None), None)) is not None:
            fields[ours] = value
    if isinstance(error := fields.get("error"), BaseException):
        fields["error"] = f"{type(error).__name__}: {error}"
    return fields if fields.keys() - {"feedback"} else result


def grade_json(result: Any) -> str:
    """A grader's result in a list, as JSON. What is not data is named, so that it is refused."""

    def data(value: Any) -> Any:
        with suppress(NoAnswer):
            if not _known(value, RESULTS):
                return _data(value)
        return f"an object of type {_name(value)}"

    return json.dumps([grade_fields(result)], ensure_ascii=False, default=data)


def _field(holder: Any, name: str) -> Any:
    value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
    return None if callable(value) else value


def _known(value: Any, table: Mapping[tuple[str, str], Any]) -> Any:
    for base in type(value).__mro__:
        for package in (base.__module__.partition(".")[0], ""):
            if found := table.get((package, base.__name__)):
                return found
    return None


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
