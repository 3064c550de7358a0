"""The agent's own readers of a draft. Each returns what to fix, or nothing."""

import json

from llm import ask_json, prompt

LOOP_FINDINGS = (
    "weak_pattern",
    "strong_pattern",
    "gap_interpretation",
    "rubric_concerns",
    "grpo_suitability",
)


def verify(task: dict, example: dict) -> str:
    coverage = prompt("coverage_verifiable" if task["mode"] == "verifiable" else "coverage_rubric")
    review = ask_json(prompt("verifier", coverage=coverage), shown(example), ("finding", "verdict"))
    if str(review.get("verdict")).lower() != "fail":
        return ""
    return str(review.get("finding") or "The verifier gave no cause.")


def judge_loop(task: dict, example: dict, result: dict) -> str:
    answers = {"weak": result["weak"], "strong": result["strong"]}
    review = ask_json(prompt("loop_judge", goal=task["goal"]), shown(example | answers))
    if str(review.get("verdict")).lower() != "improve":
        return ""
    return " ".join(f"{name}: {review.get(name, 'not given')}." for name in LOOP_FINDINGS)


def shown(example: dict) -> str:
    fields = {name: value for name, value in example.items() if name != "reasoning"}
    return json.dumps(fields, ensure_ascii=False)
