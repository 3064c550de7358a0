"""A command, such as a coding agent, as the editor. It works in a git checkout of its own."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from metaopt.concurrency import first
from metaopt.editing.brief import Brief, Cause, NoEdit, Proposal, prompt
from metaopt.editing.failures import FailureCount
from metaopt.editing.goals import instructions
from metaopt.editing.helper import FIRST_MESSAGE, HELPER, EditorCommit, receive, serve_requests
from metaopt.editing.pages import SharedPages, with_paths
from metaopt.editing.session import EditSession, diagnosis_of
from metaopt.gateway import Caller
from metaopt.gateway.environment import model_variables
from metaopt.git.folders import CLUTTER, DEPENDENCY_FOLDERS, dependency_folders, write_files
from metaopt.records import ReasonCode
from metaopt.sandbox import Job, Sandbox
from metaopt.sandbox.checkouts import link_dependencies
from metaopt.text import clip, scrub

BRIEF_CHARS = 60_000
MOST_CALLS = 500
EXPLANATION_CHARS = 3000
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
MARKED_LINE = r"^[^\w\n]{0,8}%s:[^\w\n]*(.+)"
SUMMARY, DECLINED = (
    re.compile(MARKED_LINE.replace("%s", w), re.M) for w in ("Summary", "Declined")
)
AGENT_STATE = ("/.aider*", "/.claude*", "/.codex*", "/.cursor*", "/.gemini*", "/.opencode*")


@dataclass
class CommandEditor:
    sandbox: Sandbox
    _failures: FailureCount = field(default_factory=FailureCount)

    def __post_init__(self) -> None:
        self._pages = SharedPages(self.sandbox.scratch / "pages")

    async def __call__(self, brief: Brief, causes: Sequence[Cause]) -> list[Proposal]:
        context, session = brief.context, EditSession(brief, causes)
        gateway = context.evaluator.gateway
        async with self.sandbox.scratch_folder() as place:
            job = _prepare(session, place, self._pages)
            scope = f"editor:{brief.attempt.id}"
            caller = Caller(
                gateway, scope, {"editor"}, "editor", by_turn=True, max_calls=MOST_CALLS
            )
            # A coding agent that was granted its own key talks to its own provider.
            served = gateway.providers and "OPENAI_API_KEY" not in self.sandbox.policy.grants.env
            if served:
                job = replace(
                    job, env={**job.env, **model_variables(gateway.provider("editor").model)}
                )
            running = self.sandbox.run(job, caller if served else None)
            done = await first(running, serve_requests(session, place))
            if done.failure:
                log = scrub(clip((done.log or done.output).strip(), 1000), context.store.secrets)
                raise self._failures.error(f"{done.failure}. {log}")
            self._failures.in_a_row = 0
            _, commits = await receive(brief, place / "requests" / ".submitted")
        if commits[-1].tree == brief.tree and (reasons := DECLINED.findall(done.output)):
            raise NoEdit(f"The editor declined: {reasons[-1]}", ReasonCode.DECLINED)
        return _proposals(commits, done.output, diagnosis_of(causes))


def _prepare(session: EditSession, place: Path, pages: SharedPages) -> Job:
    """Lay out the checkout, the evidence and the helper, and return the job that uses them."""
    brief, context = session.brief, session.brief.context
    checkout, evidence, requests = (place / name for name in ("checkout", "evidence", "requests"))
    files = context.repo.files(brief.tree)
    write_files(context.repo, files, checkout)
    link_dependencies(checkout, dependency_folders(context.config.agent.repo))
    requests.mkdir()
    text = prompt(
        "editor_outside",
        principles=instructions("editor", brief),
        evidence=session.evidence.summary(BRIEF_CHARS),
        runs=session.experiments.describe(),
        diagnosis=session.evidence.describe_causes(session.causes) or prompt("no_analyzer"),
    )
    text = with_paths(text, evidence)
    pages.lay_out(session.evidence, evidence)
    (evidence / "brief.md").write_text(text, encoding="utf-8")
    (evidence / ".exclude").write_text("\n".join([*CLUTTER, *DEPENDENCY_FOLDERS, *AGENT_STATE]))
    (evidence / ".files").write_bytes(b"".join(os.fsencode(path) + b"\0" for path in files))
    (helper := evidence / "run").write_bytes(HELPER.read_bytes())
    helper.chmod(0o755)
    env = {
        "METAOPT_RUN": str(helper),
        "METAOPT_EVIDENCE": str(evidence),
        "METAOPT_CHECKOUT": str(checkout),
        "METAOPT_REQUESTS": str(requests),
        "METAOPT_TREE": brief.tree,
    }
    config, run = context.config.editor, shlex.quote(str(helper))
    begin = f"{run} begin {shlex.quote(FIRST_MESSAGE)} </dev/null"
    command = f"{begin} && ({config.command}\n) && {run} submit"
    write = [checkout, requests]
    return Job(checkout, text, config.timeout, command, env=env, read=[evidence], write=write)


def _proposals(commits: list[EditorCommit], output: str, diagnosis: str) -> list[Proposal]:
    """A coding agent's last line is as often chatter, so only a marked or a lone one is a subject.

    The rest of what it said is the reason for any commit that has no body.
    """
    said = COLOURS.sub("", output).strip()
    summary = (SUMMARY.findall(said) or ["" if "\n" in said else said])[-1]
    explanation = _closing_words(SUMMARY.sub("", said).strip())
    proposals = []
    for tree, message in commits:
        subject, _, body = message.partition("\n")
        subject = subject or summary
        reasons = (reason for reason in (diagnosis, explanation) if reason not in ("", subject))
        proposals.append(Proposal(tree, subject, body.strip() or "\n\n".join(reasons)))
    return proposals


def _closing_words(said: str) -> str:
    """The last lines that fit, since a coding agent logs its work before it explains it."""
    if len(said) <= EXPLANATION_CHARS:
        return said
    part_line, _, whole_lines = said[-EXPLANATION_CHARS:].partition("\n")
    return f"… {whole_lines.strip() or part_line}"
