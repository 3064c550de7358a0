"""Writes a draft example from a document."""

from llm import ask, ask_json, prompt

VERIFIABLE_KEYS = ("reasoning", "context", "question", "reference")
KINDS = {
    "too_easy": "Too easy for the weak solver",
    "small_gap": "Too easy for the weak solver",
    "too_hard": "Too hard for the weak solver to make a start",
    "failed_on_strong": "Failed by the strong solver",
    "no_spread": "Gave nothing to learn from",
    "not_learnable": "Gave nothing to learn from",
}


def extract(task: dict) -> str:
    return ask(prompt("extractor"), task["document"])


def draft(task: dict, material: str, rounds: list[dict]) -> dict:
    verifiable = task["mode"] == "verifiable"
    form = prompt("form_verifiable" if verifiable else "form_rubric")
    parts = [prompt("document", text=material)]
    if task["lessons"]:
        parts.append(prompt("lessons", lessons=task["lessons"]))
    if rounds:
        parts.append(prompt("retry", failures=by_kind(rounds)))
    parts.append(prompt("request"))
    system = prompt("challenger", goal=task["goal"], form=form)
    return ask_json(system, "\n\n".join(parts), VERIFIABLE_KEYS if verifiable else ())


def by_kind(rounds: list[dict]) -> str:
    groups = {}
    for failed in rounds:
        kind = KINDS.get(failed["reason"], "Failed verification")
        groups.setdefault(kind, []).append(f"- {failed['question']} ({failed['detail']})")
    return "\n\n".join("\n".join([f"{kind}:", *lines]) for kind, lines in groups.items())
