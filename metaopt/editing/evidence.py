"""Raw train traces and the history, as files that an analyzer or an editor can browse."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from metaopt.chat import content_text
from metaopt.editing.brief import Brief, Trace, prompt
from metaopt.git.files import decode
from metaopt.records import Attempt, Outcome, as_text
from metaopt.store.calls import Call
from metaopt.text import clip

FOLDER = "evidence:"  # cannot be mistaken for a folder of the repo
OTHER_TRACES = 100  # beyond those that the search picked
LISTED_ATTEMPTS = 20


class Evidence:
    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        picked = [*brief.failures, *brief.passes]
        seen = {trace.task.id for trace in picked}
        ran = brief.bench.store.rollouts(
            tree=brief.tree, split="train", graded=True, latest_per_task=True, limit=OTHER_TRACES
        )
        others = [rollout for rollout in ran if rollout.task not in seen]
        self.traces = {
            f"traces/{number:02}-{_verdict(trace)}-{_slug(trace.task.id)}.md": trace
            for number, trace in enumerate([*picked, *map(brief.trace, others)], start=1)
        }
        self.picked = list(self.traces)[: len(picked)]
        pages: dict[str, Callable[[], str]] = {
            "traces/index.md": self.index,
            "history/index.md": partial(describe_history, brief.history),
            **{name: partial(self._trace_page, trace) for name, trace in self.traces.items()},
            **{f"history/{a.id:04}.md": partial(self._attempt_page, a) for a in brief.history},
        }
        self.files: dict[str, Callable[[], str]] = {n: cache(page) for n, page in pages.items()}

    def add(self, prefix: str, trace: Trace) -> str:
        """Files one more trace, and returns its path."""
        name = f"{prefix}{_verdict(trace)}-{_slug(trace.task.id)}.md"
        self.files[name] = partial(self._trace_page, trace)
        return FOLDER + name

    def index(self, only: Sequence[str] | None = None) -> str:
        return "\n".join(
            f"- {FOLDER}{name}: {_one_line(trace.rollout.feedback, 160)}"
            for name, trace in self.traces.items()
            if only is None or name in only
        )

    def opening(self, room: int) -> str:
        """Where the work starts, in about `room` characters. The rest is a tool call away."""
        brief, bench = self.brief, self.brief.bench
        failing = [name for name in self.picked if not self.traces[name].rollout.passed]
        shown = (failing or self.picked)[:4]
        share = room // 2 // max(len(shown), 1)
        lineage = [
            message.partition("\n")[0] for _, message in bench.repo.lineage(brief.attempt.parent.id)
        ]
        lessons = [f"- {lesson}" for lesson in bench.store.state.lessons]
        return prompt(
            "evidence",
            notes=clip(brief.notes, room // 6) or "None given: raise the pass rate.",
            fitness=" ".join(bench.evaluator.fitness.describe().split()),
            start=bench.config.agent.entry or bench.config.agent.command or "a Python function",
            lineage=clip("\n".join(f"- {line}" for line in lineage[1:]), room // 10) or "None yet.",
            history=clip(describe_history(brief.history[-LISTED_ATTEMPTS:]), room // 6),
            lessons=clip("\n".join(["From an earlier run:", *lessons]), room // 8) * bool(lessons),
            count=len(self.traces),
            index=clip(self.index(self.picked), room // 10),
            traces="\n\n".join(
                f'<trace path="{FOLDER}{name}">\n{clip(self.files[name](), share)}\n</trace>'
                for name in shown
            ),
            hint=brief.hint,
        )

    def digest(self, room: int) -> str:
        """For a model with room for only a few lines."""
        shown = (self.brief.failures or self.brief.passes)[:3]
        share = room // 5 // max(len(shown), 1)
        tried = [a for a in self.brief.history if a.summary and a.outcome is not Outcome.ACCEPTED]
        return prompt(
            "digest",
            notes=clip(self.brief.notes, room // 5) or "Raise the pass rate.",
            tried=clip(describe_history(tried[-3:]), room // 5),
            cases="\n\n".join(
                f"Input: {clip(self._inputs(trace), share)}\n"
                f"Answer: {clip(' '.join(trace.rollout.answers) or trace.rollout.log, share)}\n"
                f"Grader: {clip(trace.rollout.feedback, share)}"
                for trace in shown
            ),
            hint=clip(self.brief.hint, room // 2),
        )

    def _inputs(self, trace: Trace) -> str:
        return "\n\n".join(self.brief.bench.evaluator.fitness.inputs(trace.task))

    def _trace_page(self, trace: Trace) -> str:
        task, rollout = trace
        calls = self.brief.bench.store.calls.trace(rollout.scope)
        sections = {
            "Grader's feedback": rollout.feedback,
            "Input": self._inputs(trace),
            "Expected": "" if task.expected is None else as_text(task.expected),
            "Model calls": "\n\n".join(describe_calls(calls)),
            "Log": rollout.log,
            "Agent's answer": "\n\n".join(rollout.answers),
        }
        title = f"# Task {task.id}: {_verdict(trace)}, score {rollout.score:.2f}"
        return "\n\n".join(
            [title, *(f"## {name}\n{text}" for name, text in sections.items() if text)]
        )

    def _attempt_page(self, attempt: Attempt) -> str:
        repo, mutant = self.brief.bench.repo, attempt.mutant
        diff = decode(repo.patch(attempt.parent.tree, mutant.tree)) if mutant else "None."
        return (
            f"{describe_attempt(attempt)}\n\n## Diagnosis\n{attempt.diagnosis}\n\n## Diff\n{diff}"
        )


def describe_attempt(attempt: Attempt) -> str:
    effects = (("fixed", attempt.fixed), ("broke", attempt.broke))
    tasks = "".join(f" It {verb} train tasks {', '.join(ids[:8])}." for verb, ids in effects if ids)
    summary = _one_line(attempt.summary, 200) or "no edit"
    reason = _one_line(attempt.reason, 500)
    return f"Attempt {attempt.id} ({attempt.outcome}): {summary}. {reason}{tasks}"


def describe_history(attempts: Sequence[Attempt]) -> str:
    return "\n".join(f"- {describe_attempt(attempt)}" for attempt in attempts) or "Nothing yet."


def describe_calls(calls: Sequence[Call]) -> Iterator[str]:
    """A conversation's earlier turns are shown once, not again with every call."""
    earlier: list[str] = []
    for number, call in enumerate(calls, start=1):
        sent = [_message(message) for message in _messages(call.request)]
        replies = [choice["message"] for choice in call.response.get("choices", [])]
        received = [_message(message) for message in replies or call.response.get("output", [])]
        pairs = enumerate(zip(sent, earlier, strict=False))
        same = next((n for n, (new, old) in pairs if new != old), min(len(sent), len(earlier)))
        settings = {
            k: v for k, v in call.request.items() if k not in ("messages", "input", "instructions")
        }
        endings = {str(c.get("finish_reason")) for c in call.response.get("choices", [])} - {"stop"}
        yield "\n".join(
            [
                f"### Call {number}: {clip(json.dumps(settings, ensure_ascii=False), 2000)}",
                *([f"[the same {same} messages as before]"] if same else []),
                *sent[same:],
                *(f"REPLY {reply}" for reply in received),
                *(f"[finish_reason: {ending}]" for ending in endings),
            ]
        )
        earlier = [*sent, *received]


def _messages(request: Mapping[str, Any]) -> list[Any]:
    given = request.get("messages") or request.get("input") or []
    system = (
        [{"role": "system", "content": request["instructions"]}]
        if request.get("instructions")
        else []
    )
    return [*system, *(given if isinstance(given, list) else [given])]


def _message(message: Any) -> str:
    if not isinstance(message, dict) or "role" not in message:
        return f"[user] {message}" if isinstance(message, str) else as_text(message)
    thought = message.get("reasoning") or message.get("reasoning_content")
    parts = [f"(thinking: {thought})" if thought else "", content_text(message.get("content"))]
    parts += [f"calls {as_text(call)}" for call in message.get("tool_calls") or []]
    return f"[{message['role']}] " + "\n".join(filter(None, parts))


def _verdict(trace: Trace) -> str:
    return "pass" if trace.rollout.passed else "crash" if trace.rollout.crashed else "fail"


def _slug(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text, flags=re.ASCII)[:40]


def _one_line(text: str, limit: int) -> str:
    return " ".join(clip(text, limit).split())
