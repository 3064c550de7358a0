"""The orchestrator of Agentic Self-Instruct: one document in, one training example out.

The input is JSON with `document`, `mode`, `method`, `goal`, `max_rounds` and `lessons`.
"""

import json
import sys

import challenger
import reviewers
from llm import trial


def run(task_json: str) -> str:
    task = json.loads(task_json)
    method = chain_of_thought if task["method"] == "cot" else agentic
    return json.dumps(method(task), ensure_ascii=False)


def agentic(task: dict) -> dict:
    """Drafts until one passes. Each draft is told how all the earlier ones failed."""
    material = challenger.extract(task) if task["mode"] == "learnable" else task["document"]
    rounds = []
    for _ in range(task["max_rounds"]):
        example = challenger.draft(task, material, rounds)
        reason, detail = find_fault(task, example)
        rounds.append({"question": example.get("question", ""), "reason": reason, "detail": detail})
        if reason is None:
            return {**example, "rounds": rounds}
    return {"rounds": rounds}


def find_fault(task: dict, example: dict) -> tuple[str | None, str]:
    """The cheapest check comes first."""
    if not example.get("question"):
        return "malformed", "The reply was not a JSON object with a question."
    if problem := reviewers.verify(task, example):
        return "failed_verification", problem
    result = trial(example)
    if task["mode"] == "learnable" and result["weak"]:
        advice = reviewers.judge_loop(task, example, result)
        if advice:
            return result["reason"] or "not_learnable", f"{result['detail']} {advice}".strip()
    return result["reason"], result["detail"]


def chain_of_thought(task: dict) -> dict:
    """CoT Self-Instruct, the comparison: one reasoned draft, with no check and no trial."""
    return challenger.draft(task, task["document"], [])


if __name__ == "__main__":
    print(run(sys.stdin.read()))
