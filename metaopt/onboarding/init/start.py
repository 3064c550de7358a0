"""One way to start an agent, and how likely its names make it."""

from __future__ import annotations

import re
import shlex
from typing import Literal, NamedTuple

UNLIKELY_FILE = re.compile("eval|bench|grade|judge|score|util|helper|tool|server|ingest|scripts/")
LIKELY_VERB = re.compile(
    "(^|_)(run|answer|ask|solve|respond|reply|predict|classify|extract|agent|chat|handle|main"
    "|triage|route|translate|summari[sz]e|generate|process)(_|$)"
)
LIKELY_INPUT = re.compile("question|query|text|input|message$|prompt|task|ticket|request|problem")
ARGUMENT = '"$(cat)"'  # the shell turns stdin into one argument


class Start(NamedTuple):
    score: int
    key: str  # of [agent]: `entry` or `command`
    value: str
    path: str
    evidence: str
    inputs: tuple[str, ...] = ()  # the columns that it takes, if there are several
    takes: Literal["text", "data"] = "text"


def name_score(function: str, parameter: str) -> int:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", function).lower()
    helper = re.match("(build|make|format|parse|load|get|clean)_", words)
    return (
        (2 if LIKELY_VERB.search(words) else 0)
        + (1 if LIKELY_INPUT.search(parameter) else 0)
        - (4 if helper else 0)
    )


def script(score: int, words: list[str], passing: str, path: str) -> Start:
    evidence = f"{path} takes its input {'as an argument' if passing else 'on stdin'}"
    return Start(score, "command", shlex.join(words) + passing, path, evidence)
