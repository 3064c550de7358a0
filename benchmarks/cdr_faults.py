"""How often the failure classifier names a fault that was injected on purpose (simulated answers).

python benchmarks/cdr_faults.py DOCUMENTS [--tasks 600] [--seed 0] [--hide-thresholds]

The faults are made with the executor and plain string edits, never with the classifier's replay.
"""

import argparse
import random
import re
import textwrap
import time
from collections import Counter
from pathlib import Path

from rapidfuzz.distance import Indel

from metaopt.cdr import run_recipe
from metaopt.cdr.answers import format_answer, parse_answer
from metaopt.cdr.builder import Plan, build_tasks, read_documents
from metaopt.cdr.failures import classify
from metaopt.cdr.metrics import AnswerMetrics, Reference
from metaopt.cdr.rows import TaskRow

NEW_WORDS = ["kindly", "moreover", "henceforth", "utilise", "notably", "commence"]


def mappers(steps):
    return [step for step in steps if step[0].endswith("_mapper")]


def trace(row):
    return run_recipe(row.input_text, row.recipe).trace


def threshold_error(row, rng):
    at = next((i for i, step in enumerate(trace(row)) if step.statistic is not None), None)
    if at is None:
        return None
    if row.status == "KEEP":
        return format_answer("DROP", trace(row)[at].text)
    return format_answer("KEEP", run_recipe(row.input_text, mappers(row.recipe)).text)


def missed_operator(row, rng):
    if not (steps := mappers(row.recipe[: len(trace(row))])):
        return None
    steps.remove(rng.choice(steps))
    return format_answer(row.status, run_recipe(row.input_text, steps).text)


def under_application(row, rng):
    """One step reaches only some of its targets, and the later steps run on what it left."""
    if not (steps := mappers(row.recipe[: len(trace(row))])):
        return None
    at = rng.randrange(len(steps))
    before = run_recipe(row.input_text, steps[:at]).text
    parts = re.split(r"(?<=\n)|(?<=\. )", before)
    cut = len("".join(parts[: rng.randrange(len(parts))]))
    partly = run_recipe(before[:cut], [steps[at]]).text + before[cut:]
    full = run_recipe(before, [steps[at]]).text
    # Mappers such as table extraction mean something else on a fragment.
    if Indel.distance(before, partly) + Indel.distance(partly, full) > Indel.distance(before, full):
        return None
    text = run_recipe(partly, steps[at + 1 :]).text
    skipped = run_recipe(before, steps[at + 1 :]).text
    return None if text.split() == skipped.split() else format_answer(row.status, text)


def over_application(row, rng):
    if not (words := list(re.finditer(r"\w{3,}", row.reference_text))):
        return None
    first = rng.randrange(len(words))
    start, end = words[first].start(), words[min(first + rng.randrange(6), len(words) - 1)].end()
    return format_answer(row.status, row.reference_text[:start] + row.reference_text[end:])


def wrong_order(row, rng):
    result = run_recipe(row.input_text, rng.sample(row.recipe, len(row.recipe)))
    return format_answer(result.status, result.text)


def continued_after_drop(row, rng):
    return (
        format_answer("DROP", row.reference_text_full_run)
        if row.status == "DROP" and row.reference_text_full_run
        else None
    )


def formatting_drift(row, rng):
    drifts = [
        lambda text: " ".join(text.split()),
        lambda text: textwrap.fill(text, 30, break_long_words=False),
        lambda text: f"```text\n{text}\n```",
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace("\n", "\\n"),
        lambda text: re.sub(r"(?m)^", "- ", text),
        lambda text: text.replace("'", "’").replace('"', "”"),
        str.lower,
    ]
    return format_answer(row.status, rng.choice(drifts)(row.reference_text))


def rewrite(row, rng):
    def reworded(word):
        return rng.choice(NEW_WORDS) if rng.random() < 0.3 else word[0]

    return format_answer(row.status, re.sub(r"\b[A-Za-z]{3,}\b", reworded, row.reference_text))


def parse_error(row, rng):
    good = format_answer(row.status, row.reference_text)
    chatty = f"Sure! The status is {row.status}, and here is the result:\n{row.reference_text}"
    return rng.choice(["", good[: len(good) * 2 // 3], good.replace("clean_text", "text"), chatty])


INJECTORS = [
    threshold_error,
    missed_operator,
    under_application,
    over_application,
    wrong_order,
    continued_after_drop,
    formatting_drift,
    rewrite,
    parse_error,
]


def measure(rows, seed=0, hide_thresholds=False):
    """For each kind of fault: the verdicts, and how often it was named first or as equally fit."""
    rng, results = random.Random(seed), {}
    for inject in INJECTORS:
        verdicts, named = Counter(), 0
        for row in map(TaskRow.model_validate, rows):
            if (response := inject(row, rng)) is None:
                continue
            seen = row.model_copy(update={"filter_params_by_name": {}}) if hide_thresholds else row
            if failure := classify(
                AnswerMetrics(Reference(seen), parse_answer(response)), response
            ):
                verdicts[failure.fault.value] += 1
                named += inject.__name__ in (failure.fault, *failure.also)
        results[inject.__name__] = verdicts, named
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path)
    parser.add_argument("--tasks", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hide-thresholds", action="store_true", help="as in the released rows")
    options = parser.parse_args()
    plan = Plan(tasks=options.tasks, seed=options.seed)
    rows = build_tasks(read_documents(options.documents), plan)
    start = time.process_time()
    results = measure(rows, options.seed, options.hide_thresholds)
    print(f"{'injected':22}{'cases':>6}{'first':>8}{'named':>8}  otherwise called")
    for fault, (verdicts, named) in results.items():
        if cases := verdicts.total():
            others = ", ".join(f"{name} {n}" for name, n in verdicts.most_common() if name != fault)
            print(
                f"{fault:22}{cases:6}{verdicts[fault] / cases:8.1%}{named / cases:8.1%}  {others}"
            )
    cases = sum(verdicts.total() for verdicts, _ in results.values())
    first = sum(verdicts[fault] for fault, (verdicts, _) in results.items())
    named = sum(named for _, named in results.values())
    print(f"{'all':22}{cases:6}{first / cases:8.1%}{named / cases:8.1%}")
    print(
        f"{(time.process_time() - start) / cases * 1000:.1f} ms of CPU a case, injection included"
    )


if __name__ == "__main__":
    main()
