"""Times every feature, by command line and from Python, on a small input and a very large one.

python benchmarks/features.py [--only WORD] [--seed 0]

Each figure is one fresh process, start-up included: CPU seconds with its children, and the peak
memory of the largest. Inputs are drawn from the seed, and models are scripted.
"""

import argparse
import csv
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import toy as toys
from support.provider import Provider

RUN = ("run --new", "metaopt.optimize('metaopt.toml', new=True)")
rng = random.Random()


def words(count: int) -> str:
    return " ".join(
        "".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 9))) for _ in range(count)
    )


def start_up(toy, size):
    yield "--help", "--help", "pass"


def many_tasks(toy, size):
    rows = [{"input": f"echo {text}", "expected": text} for text in map(words, [12] * size)]
    toy.set_tasks(rows)
    toy.configure(tasks={"val_share": min(0.3, 30 / size), "test_share": min(0.3, 30 / size)})
    toy.configure(budget={"edits": 0})
    yield "check", "check", None
    yield "run", *RUN


def many_files(toy, size):
    files = {f"agent/src/{n % 100}/{n}.txt": words(300) for n in range(size)}
    toys.write_files(toy.root, files)
    toys.commit_all(toy.root / "agent")
    yield "run", *RUN
    yield "export --dir", "export --dir out", None
    yield "export --branch", "export --branch out", None
    yield "prune", "prune", None


def long_traces(toy, size):
    padded = toys.AGENT.replace("return ask(text)", "return ask(text, user=open('pad').read())")
    toys.write_files(toy.root, {"agent/agent.py": padded, "agent/pad": words(size // 7)})
    toy.configure(agent={"max_tokens": 10**9}, budget={"edits": 2})
    yield "run", *RUN
    yield "eval", "eval --split train", None
    yield "gc", "gc", None


def many_attempts(toy, size):
    source = f"""metaopt.optimize(
        files={{"n": "0"}}, tasks=list(map(str, range(60))), budget={{"edits": {size}}},
        agent=lambda files, text: hash((files["n"], text)) % 5 < 2, repeatable=True,
        fitness=lambda task, answer: answer == "true", search={{"workers": 1}},
        editor=lambda files, brief: {{"n": str(brief.attempt.id)}})"""
    yield "run", None, source
    for command in ("status", "report", "log", "show best", "diff best"):
        yield command, command, None


def cdr_documents(toy, size):
    def document():
        extras = ["<b>tag</b>", "https://example.com/a", "◆", "ann@example.com", "10.0.0.1", "，"]
        parts = [words(rng.randint(20, 200)) for _ in range(4)] + rng.sample(extras, 4)
        return "\n".join(rng.sample(parts, len(parts)))

    texts = "".join(json.dumps({"text": document()}) + "\n" for _ in range(size))
    (toy.root / "documents.jsonl").write_text(texts)
    source = (
        "from pathlib import Path; from metaopt.cdr.builder import *;"
        " list(build_tasks(read_documents(Path('documents.jsonl')), Plan()))"
    )
    yield "cdr build", "cdr build documents.jsonl -o built.jsonl", source


def judge_scores(toy, size):
    with (toy.root / "scores.csv").open("w") as file:
        table = csv.writer(file)
        table.writerow(["item", "student", "judge", "criterion", "score", "length"])
        for n in range(size):
            cell = [n // 48, f"s{n // 16 % 3}", f"j{n // 4 % 4}", f"c{n % 4}"]
            table.writerow([*cell, rng.choice([0, 0.5, 1]), 50 + n // 16 % 97])
    yield "coeval stats", "coeval stats scores.csv --json", None


INPUTS = [
    (start_up, "", (0,)),
    (many_tasks, "tasks", (100, 100_000)),
    (many_files, "files", (10, 10_000)),
    (long_traces, "bytes a trace", (5000, 5_000_000)),
    (many_attempts, "attempts", (100, 10_000)),
    (cdr_documents, "documents", (200, 10_000)),
    (judge_scores, "scores", (4800, 480_000)),
]


def measure(arguments: list[str], folder: Path) -> str:
    env = os.environ | {"TOY_KEY": toys.KEY}
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert process.returncode == 0, log.read()[-2000:]
    # A child's peak starts from this process's, so one that stays below cannot be measured.
    known = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{usage.ru_utime + usage.ru_stime:.2f} s" + f", {usage.ru_maxrss // 1024} MB" * known


def time_feature(make, unit: str, size: int) -> None:
    def forgetful(request):
        provider.requests.clear()
        return toys.model(request)

    with Provider(forgetful) as provider, tempfile.TemporaryDirectory() as root:
        toy = toys.Toy.create(
            Path(root), provider.url, search={"strategy": None, "iterations": None}
        )
        for name, command, source in make(toy, size):
            cli = measure(["-m", "metaopt", *command.split()], toy.root) if command else ""
            python = measure(["-c", f"import metaopt\n{source}"], toy.root) if source else ""
            amount = f"{size:,} {unit}" if unit else ""
            print(f"| `{name}` | {amount} | {cli} | {python} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="part of an input's name, such as files")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng.seed(args.seed)
    print("| Feature | Input | Command line | Python |\n|---|---|---|---|")
    for make, unit, sizes in INPUTS:
        for size in sizes if args.only in make.__name__ else ():
            time_feature(make, unit, size)


if __name__ == "__main__":
    main()
