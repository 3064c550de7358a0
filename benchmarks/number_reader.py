"""Counts the `numeric` kind's false passes and false failures on published replies of real models.

    python benchmarks/number_reader.py FILE... [--math-verify]

The files, each with its authors' own verdicts, come from these GitHub repositories:

    openai/grade-school-math          grade_school_math/data/example_model_solutions.jsonl
    QwenLM/Qwen2.5-Math               evaluation/data/eval_rm_maj_example/math_cot_100.jsonl
    kojima-takeshi188/zero_shot_cot   log/{svamp,multiarith,addsub}_zero_shot_cot.log

The first and the last lose the line that gives the final answer, so that only prose is left.
"""

import argparse
import json
import re
import time
from contextlib import suppress
from pathlib import Path

from metaopt.fitness.reading.marks import Unsure
from metaopt.fitness.reading.numbers import quantity_of
from metaopt.fitness.reading.results import result_in

LOGGED = re.compile(
    r"(?s)A: Let's think step by step\.(.*?)Therefore, the answer \(arabic numerals\) is"
    r".*?pred_after : (.*?)\n.*?GT : (.*?)\n"
)


def replies(path):
    """Each expected value, reply and verdict."""
    text = path.read_text()
    if path.suffix == ".log":
        for reply, given, expected in LOGGED.findall(text):
            yield expected, reply.strip(), value_of(given) == value_of(expected)
        return
    for row in map(json.loads, text.splitlines()):
        if "response" in row:
            yield from (
                (row["answer"], *pair) for pair in zip(row["response"], row["score"], strict=True)
            )
        for model in (value for value in row.values() if isinstance(value, dict)):
            if prose := model["solution"].rpartition("\nA:")[0]:
                yield row["ground_truth"].rpartition("A: ")[2], prose, model["is_correct"]


def value_of(text):
    return (number := quantity_of(text)) and number.value


def ours(expected, reply):
    with suppress(Unsure):
        return result_in(reply).value == value_of(expected)
    return False


def math_verify(expected, reply):
    from math_verify import parse, verify

    return verify(parse(f"${expected}$"), parse(reply))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--math-verify", action="store_true", help="measure that library too")
    args = parser.parse_args()
    for path in args.files:
        cases = [case for case in replies(path) if value_of(case[0]) is not None]
        right = sum(is_right for *_, is_right in cases)
        for reader in [ours, math_verify] if args.math_verify else [ours]:
            started = time.process_time()
            grades = [(reader(expected, reply), is_right) for expected, reply, is_right in cases]
            each = 1000 * (time.process_time() - started) / len(cases)
            print(
                f"{path.name}, {reader.__name__}: {grades.count((False, True))} of {right} right"
                f" replies fail, {grades.count((True, False))} of {len(cases) - right} wrong ones"
                f" pass; {each:.2f} ms each"
            )


if __name__ == "__main__":
    main()
