"""Times `metaopt cdr score` on 3,462 tasks of 3 variants, against the `editdistance` package.

python benchmarks/cdr_scoring.py DOCUMENTS [--keep FILE]

The answers are simulated: a third are right, and the others have one of cdr_faults' faults.
The baseline takes minutes, so it runs on a sample and is scaled by the cells that it must fill.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import editdistance
from cdr_faults import INJECTORS

from metaopt.cdr.answers import ideal_response, parse_answer
from metaopt.cdr.builder import Plan, build_tasks, read_documents
from metaopt.cdr.metrics import distance
from metaopt.cdr.rows import TaskRow
from metaopt.tasks import write_rows

TASKS = 3462
SAMPLED_PAIRS = 100


def predictions(row, rng):
    task = TaskRow.model_validate(row)
    for index in range(3):
        faulty = rng.choice(INJECTORS)(task, rng) if rng.random() > 1 / 3 else ideal_response(task)
        response = rng.choice(INJECTORS[-3:])(task, rng) if faulty is None else faulty
        status, text = parse_answer(response)
        yield {
            "prompt_variant_index": index,
            "predicted_status": status,
            "predicted_clean_text": text,
            "raw_response": response,
            "valid_prediction": True,
        }


def baseline_seconds(rows, rng):
    """Only the distances that RG cannot do without. The official scorer works out more."""
    pairs = [
        (text, row["reference_text"])
        for row in rows
        for text in [
            row["input_text"],
            *(v["predicted_clean_text"] for v in row["variant_predictions"]),
        ]
        if text != row["reference_text"]
    ]
    sample = rng.sample(pairs, SAMPLED_PAIRS)
    start = time.process_time()
    distances = [editdistance.eval(*pair) for pair in sample]
    seconds = time.process_time() - start
    assert distances == [distance(*pair) for pair in sample]

    def cells(pairs):
        return sum(len(one) * len(other) for one, other in pairs)

    return seconds * cells(pairs) / cells(sample)


def time_command(path):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "metaopt", "cdr", "score", path, "--json"]
    summary = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return summary, wall, sum(after[:2]) - sum(before[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path)
    parser.add_argument("--keep", type=Path, help="where to leave the predictions")
    options, rng = parser.parse_args(), random.Random(0)
    built = build_tasks(read_documents(options.documents), Plan(tasks=TASKS))
    rows = [row | {"variant_predictions": list(predictions(row, rng))} for row in built]
    with tempfile.TemporaryDirectory() as folder:
        write_rows(rows, path := options.keep or Path(folder, "predictions.jsonl"))
        megabytes = path.stat().st_size / 1e6
        summary, wall, cpu = time_command(path)
    length = sum(row["input_length_chars"] for row in rows) / len(rows)
    baseline = baseline_seconds(rows, rng)
    print(f"{len(rows):,} tasks, {length:,.0f} characters on average, {megabytes:.0f} MB")
    print(f"RS {summary['overall']['mean_rs']:.1%}")
    print(f"metaopt cdr score: {cpu:.1f} s of CPU, {wall:.1f} s of wall time")
    print(f"editdistance: {baseline:,.0f} s of CPU, {baseline / cpu:,.0f} times as much")


if __name__ == "__main__":
    main()
