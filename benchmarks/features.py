"""Times every feature, by command line and from Python, on a small input and a very large one.

python benchmarks/features.py [--only WORD ...] [--size small|large] [--seed 0]

Each figure is one fresh process, start-up included: CPU seconds with its children, and the peak
memory of the largest. Inputs are drawn from the seed, and models are scripted. The two interfaces
work on separate copies of each project, so that neither finds the other's work on record.
"""

import argparse
import csv
import logging
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from autodata import world
from coeval.conftest import RUBRIC, Cast
from review_speed import make_run
from support import toy as toys
from support.provider import Provider
from support.workspaces import write_task

from metaopt.cdr.builder import Plan, build_tasks, read_documents
from metaopt.tasks import write_rows

# A child's peak memory starts from its parent's, so the parent must be small.
METER = """
import os, sys
to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=to_stderr)
_, status, usage = os.wait4(child, 0)
print(f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss // 1024} MB")
sys.exit(status != 0)
"""
# Each step is a feature's name, its command and its Python.
RUN = "run", "run", "metaopt.optimize('.')"
FREE = {"input": 0, "output": 0}
FAILED = "failed"
rng = random.Random()


def on_a_run(name: str, call: str, arguments: str = "") -> tuple[str, str, str]:
    return name, f"{name} {arguments}", f"metaopt.open_run().{call}"


def words(count: int) -> str:
    return " ".join(
        "".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 9))) for _ in range(count)
    )


def echo_tasks(count: int) -> list[dict[str, str]]:
    return [{"input": f"echo {text}", "expected": text} for text in map(words, [12] * count)]


def write_documents(path: Path, count: int) -> None:
    def document():
        extras = ["<b>tag</b>", "https://example.com/a", "◆", "ann@example.com", "10.0.0.1", "，"]
        parts = [words(rng.randint(20, 200)) for _ in range(4)] + rng.sample(extras, 4)
        return "\n".join(rng.sample(parts, len(parts)))

    write_rows([{"text": document()} for _ in range(count)], path)


def start_up(toy, provider, size):
    template = "metaopt.init('new', template='refiner')"
    return [
        ("--help", "--help", "pass"),
        ("init --template", "init new --template refiner", template),
    ]


def many_tasks(toy, provider, size):
    toy.set_tasks(echo_tasks(size))
    shutil.copy(toy.file, toy.root / "whole.toml")
    share = min(0.3, 30 / size)  # so that a run measures loading and splitting, and not rollouts
    toy.configure(tasks={"val_share": share, "test_share": share}, budget={"edits": 0})
    write_rows(echo_tasks(30), toy.root / "more.jsonl")
    check = "check", "check --config whole.toml", "metaopt.check('whole.toml')"
    return [check, RUN, on_a_run("eval --tasks", "eval(tasks='more.jsonl')", "more.jsonl")]


def many_files(toy, provider, size):
    files = {f"agent/src/{n % 100}/{n}.{('txt', 'py')[n % 2]}": words(300) for n in range(size)}
    toys.write_files(toy.root, files)
    toys.commit_all(toy.root / "agent")
    return [
        ("init --repo", "init new --repo agent", "metaopt.init('new', repo='agent')"),
        ("check", "check", "metaopt.check()"),
        RUN,
        on_a_run("export --dir", "export(dir='out')", "out"),
        on_a_run("export --branch", "export(branch='out')", "out"),
        on_a_run("prune", "prune()"),
    ]


def task_folders(toy, provider, size):
    for n in range(size):
        write_task(toy.root / f"folders/{n}", words(12), files={"environment/notes": words(99)})
    share = min(0.3, 30 / size)
    toy.configure(
        agent={"entry": None, "command": ": > done"},
        tasks={"file": "folders", "val_share": share, "test_share": share},
        fitness={"kind": "tests"},
        budget={"edits": 0},
    )
    return [("check", "check", "metaopt.check()"), RUN]


def objectives(toy, provider, size):
    tasks = toys.make_tasks(size // 3, size // 3, size // 3)
    toy.set_tasks([task | {"critical": n % 20 == 0} for n, task in enumerate(tasks)])
    toy.configure(objective={"maximize": "score", "must_pass": "critical"})
    toy.tables["fitness"] = [{"kind": "exact"}, {"kind": "contains"}]
    toy.configure()
    return [RUN]


def long_traces(toy, provider, size):
    padded = toys.AGENT.replace("return ask(text)", "return ask(text, user=open('pad').read())")
    toys.write_files(toy.root, {"agent/agent.py": padded, "agent/pad": words(size // 7)})
    toy.configure(agent={"max_tokens": 10**9}, budget={"edits": 2})
    return [RUN, on_a_run("eval", "eval(split='train')", "--split train"), on_a_run("gc", "gc()")]


def many_attempts(toy, provider, size):
    make_run(toy.root, size)
    return [
        *(on_a_run(name, f"{name}()") for name in ("status", "report", "show", "diff")),
        on_a_run("log --all", "log(all=True)"),
        ("report --markdown", "report --markdown", "metaopt.open_run().markdown()"),
        ("runs", "runs", "metaopt.compare_runs()"),
        on_a_run("review", "review()", "--no-serve"),
        on_a_run("export --patch", "export(patch='best.patch')", "best.patch"),
    ]


def cdr_documents(toy, provider, size):
    write_documents(toy.root / "documents.jsonl", size)
    source = (
        "from metaopt.cdr.builder import *; from metaopt.tasks import write_rows\n"
        "write_rows(build_tasks(read_documents(Path('documents.jsonl')), Plan()), Path('o.jsonl'))"
    )
    return [("cdr build", "cdr build documents.jsonl -o o.jsonl", source)]


def cdr_predictions(toy, provider, size):
    """Half of the answers are right, and the others hand back their input."""
    write_documents(documents := toy.root / "documents.jsonl", 40)
    tasks = list(build_tasks(read_documents(documents), Plan()))
    rows = [
        task
        | {"instance_id": str(n), "predicted_status": task["reference_status"]}
        | {"predicted_clean_text": task[rng.choice(["reference_text", "input_text"])]}
        for n, task in enumerate(rng.choices(tasks, k=size))
    ]
    write_rows(rows, toy.root / "answers.jsonl")
    source = "from metaopt.cdr.scoring import Scores; Scores.of_files(Path('answers.jsonl'))"
    return [("cdr score", "cdr score answers.jsonl", source)]


def cdr_tasks(toy, provider, size):
    write_documents(documents := toy.root / "documents.jsonl", 40)
    tasks = rng.choices(list(build_tasks(read_documents(documents), Plan())), k=size)
    write_rows([t | {"instance_id": str(n)} for n, t in enumerate(tasks)], toy.root / "t.jsonl")
    provider.script = lambda request: "<status>KEEP</status><clean_text>x</clean_text>"
    source = "from metaopt.cdr import predict; predict('t.jsonl', 'o.jsonl', model='default')"
    return [("cdr predict", "cdr predict t.jsonl -o o.jsonl --model default", source)]


def coeval_items(toy, provider, size):
    provider.script = Cast()
    (toy.root / "tasks.jsonl").unlink()
    models = {"default": "gpt-4o-mini", "rival": "qwen3", "a": "claude-haiku", "b": "gemini-flash"}
    for role, name in models.items():
        toy.set_model(role, name=name, price=FREE)
    fitness = {"description": "Answer customers.", "rubric": RUBRIC, "judges": ["a", "b"]}
    toy.configure(fitness={"kind": "coeval", **fitness}, search={"workers": None})
    generate = f"from metaopt.coeval import generate; generate(CONFIG, {size})"
    rank = "from metaopt.coeval import rank; rank(CONFIG, ['default', 'rival'], 'test')"
    return [
        ("coeval generate", f"coeval generate --items {size}", generate),
        ("coeval rank", "coeval rank default rival --split test", rank),
    ]


def coeval_scores(toy, provider, size):
    with (toy.root / "scores.csv").open("w") as file:
        table = csv.writer(file)
        table.writerow(["item", "student", "judge", "criterion", "score", "length"])
        for n in range(size):
            cell = [n // 48, f"s{n // 16 % 3}", f"j{n // 4 % 4}", f"c{n % 4}"]
            table.writerow([*cell, rng.choice([0, 0.5, 1]), 50 + n // 16 % 97])
    source = (
        "from metaopt.coeval import diagnostics, table\n"
        "diagnostics.diagnose(table.read_table(Path('scores.csv')))"
    )
    return [("coeval stats", "coeval stats scores.csv", source)]


def data_documents(toy, provider, size):
    provider.script = world.script()
    toys.write_files(toy.root, {"agent/agent.py": world.SMALL_AGENT})
    write_rows([{"text": f"topic{n} {words(900)}"} for n in range(size)], toy.root / "corpus.jsonl")
    tables = world.model_tables(provider.url)
    toy.configure(
        fitness={"kind": "autodata", "mode": "verifiable", "weak_samples": 1, "strong_samples": 1},
        models={role: table | {"price": FREE} for role, table in tables.items()},
        search={"workers": None},
    )
    source = "from metaopt.autodata import generate; generate(CONFIG, 'corpus.jsonl')"
    return [("data generate", "data generate corpus.jsonl", source)]


INPUTS = [
    (start_up, "", {"small": 0}),
    (many_tasks, "tasks", {"small": 100, "large": 100_000}),
    (many_files, "files", {"small": 10, "large": 10_000}),
    (task_folders, "task folders", {"small": 10, "large": 1000}),
    (objectives, "tasks, two fitnesses", {"small": 30, "large": 300}),
    (long_traces, "bytes a trace", {"small": 5000, "large": 5_000_000}),
    (many_attempts, "attempts", {"small": 200, "large": 10_000}),
    (cdr_documents, "documents", {"small": 200, "large": 10_000}),
    (cdr_predictions, "predictions", {"small": 300, "large": 30_000}),
    (cdr_tasks, "tasks", {"small": 20, "large": 1000}),
    (coeval_items, "items", {"small": 20, "large": 2000}),
    (coeval_scores, "scores", {"small": 4800, "large": 480_000}),
    (data_documents, "documents", {"small": 10, "large": 500}),
]


def measure(arguments: list[str], folder: Path) -> str:
    command = [sys.executable, "-S", "-c", METER, sys.executable, *arguments]
    env = os.environ | {"TOY_KEY": toys.KEY}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:  # the other rows are still worth having
        print(done.stderr[-2000:], file=sys.stderr)
        return FAILED
    return done.stdout.strip()


def rows_for(make, unit: str, size: int) -> Iterator[str]:
    with Provider(toys.model) as provider, tempfile.TemporaryDirectory() as root:
        provider.requests = deque(maxlen=0)
        defaults = {"strategy": None, "iterations": None}
        toy = toys.Toy.create(Path(root, "cli"), provider.url, search=defaults)
        steps = make(toy, provider, size)
        twin = shutil.copytree(toy.root, Path(root, "python"))
        opening = "import metaopt\nfrom pathlib import Path\nCONFIG = Path('metaopt.toml')\n"
        for name, command, source in steps:
            cli = measure(["-m", "metaopt", *command.split()], toy.root)
            python = measure(["-c", opening + source], twin)
            amount = f"{size:,} {unit}" if unit else ""
            yield f"| `{name}` | {amount} | {cli} | {python} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(make.__name__ for make, _, _ in INPUTS)
    parser.add_argument("--only", nargs="+", default=[""], help=f"parts of the names {names}")
    parser.add_argument("--size", choices=["small", "large"], help="default: both")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.disable()  # notices about the inputs would land in the table
    if not (chosen := [row for row in INPUTS if any(w in row[0].__name__ for w in args.only)]):
        parser.error(f"--only: the inputs are {names}")
    print("| Feature | Input | Command line | Python |\n|---|---|---|---|")
    failed = False
    for make, unit, sizes in chosen:
        for label, size in sizes.items():
            if args.size in (None, label):
                rng.seed(args.seed)
                for row in rows_for(make, unit, size):
                    print(row, flush=True)
                    failed |= FAILED in row
    sys.exit(failed)


if __name__ == "__main__":
    main()
