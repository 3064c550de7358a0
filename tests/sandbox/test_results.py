"""What an agent or a grader returns is read as its author meant it, or refused by name."""

import io
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace

import numpy as np
import pytest
from anthropic.types import Message, RawContentBlockDeltaEvent, RawMessageStopEvent
from google.genai.types import GenerateContentResponse
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from metaopt.errors import GraderError
from metaopt.fitness.graders import read_grade
from metaopt.sandbox.launcher.results import NoAnswer, answer_text, finished


def framework(name, **fields):
    module, _, name = name.rpartition(".")
    made = type(name, (), {"__module__": module, "items": lambda _: fields.items()})()
    vars(made).update(fields)
    return made


async def stream(*pieces):
    for piece in pieces:
        yield piece


async def later(value):
    return value


def chunk(text):
    return ChatCompletionChunk.construct(choices=[{"delta": {"content": text}}])


class Response(BaseModel):  # the user's own, named like a vendor's
    city: str


@dataclass
class Visit:
    day: date


BLOCKS = [{"type": "thinking", "thinking": "Cusco?"}, {"type": "text", "text": "Lima"}]
DELTA = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Lima"}}
LIMA = {
    "generator": lambda: (piece for piece in ("Li", "", "ma")),
    "async generator": lambda: stream("Li", "ma"),
    "awaited stream": lambda: later(stream(chunk("Li"), chunk("ma"), chunk(None))),
    "growing stream": lambda: iter(["L", "Lim", "Lima", "Lima"]),
    "events": lambda: iter(
        [RawContentBlockDeltaEvent.construct(**DELTA), RawMessageStopEvent(type="message_stop")]
    ),
    "bytes": lambda: b"Lima",
    "file": lambda: io.StringIO("Lima"),
    "enum": lambda: Enum("City", {"PERU": "Lima"}).PERU,
    "OpenAI": lambda: ChatCompletion.construct(choices=[{"message": {"content": "Lima"}}]),
    "Anthropic": lambda: Message.construct(content=BLOCKS),
    "Gemini": lambda: GenerateContentResponse(
        candidates=[{"content": {"parts": [{"text": "Cusco?", "thought": True}, {"text": "Lima"}]}}]
    ),
    "DSPy": lambda: framework("dspy.primitives.Prediction", reasoning="Cusco?", city="Lima"),
    "LangGraph": lambda: {"messages": ["Cusco?", framework("x.AIMessage", content=BLOCKS)]},
    "OpenAI Agents": lambda: framework("agents.RunResult", final_output="Lima"),
    "Pydantic AI": lambda: framework("pydantic_ai.AgentRunResult", output="Lima"),
}


@pytest.mark.parametrize("name", LIMA)
def test_an_answer_is_joined_or_unwrapped(name):
    assert answer_text(finished(LIMA[name]())) == "Lima"


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (iter(["1", "10"]), "110"),
        (iter(["0", "0", "0"]), "000"),
        (Decimal("1.50"), "1.50"),
        (np.int64(3), "3"),
        (Response(city="Lima"), '{"city": "Lima"}'),
        ([Visit(date(2024, 2, 1))], '[{"day": "2024-02-01"}]'),
        (framework("dspy.Prediction", a=1, b={2}), '{"a": 1, "b": [2]}'),
        ({"messages": ["hi"]}, '{"messages": ["hi"]}'),
    ],
)
def test_data_stays_data(result, text):
    assert answer_text(result) == text


@pytest.mark.parametrize(
    ("result", "name"),
    [
        (SimpleNamespace(answer="Lima"), "types.SimpleNamespace"),
        ({"answer": object()}, "type object"),
        (iter([{"step": 1}]), "stream holds a dict"),
        (CreateEmbeddingResponse.construct(), "CreateEmbeddingResponse"),
        (ValueError("Lima"), "ValueError"),
        (framework("agents.RunResult", final_output=None), "None inside agents.RunResult"),
    ],
)
def test_anything_else_is_refused_by_name(result, name):
    with pytest.raises(NoAnswer, match=name):
        answer_text(result)


@pytest.mark.parametrize(
    "result",
    [
        {"pass": False, "score": 0.5, "reason": "Wrong unit", "error": None},
        {"key": "correct", "score": 0.5, "comment": "Wrong unit"},
        SimpleNamespace(score=np.float32(0.5), feedback="Wrong unit"),
        SimpleNamespace(pass_=False, score=0.5, reason="Wrong unit"),
        SimpleNamespace(value=0.5, reason="Wrong unit"),
    ],
)
def test_other_tools_grades_are_read_with_their_feedback(result):
    grade = read_grade(result, 1.0)
    assert (grade.passed, grade.score, grade.feedback) == (False, 0.5, "Wrong unit")


@pytest.mark.parametrize(
    "result",
    [
        {"score": 0, "error": "judge timed out"},
        {"pass": True, "error": {"message": "judge timed out"}},
        SimpleNamespace(score=0, error=TimeoutError("judge timed out")),
    ],
)
def test_a_score_beside_an_error_is_no_grade(result):
    with pytest.raises(GraderError, match="judge timed out"):
        read_grade(result, 1.0)
