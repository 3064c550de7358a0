"""metaopt, GEPA and a plain coding agent on the same real work, with a real model behind relay.py.

    python duel.py metaopt|gepa|plain PROBLEM TASKS OUT PORT [--scarce] [--solver MODEL]
    python duel.py score PROBLEM TASKS SOURCE [--split test] [--scarce] [--solver MODEL]

PROBLEM is a folder beside this file, and TASKS its JSONL file of `input` and `expected`.
docs/search-benchmarks.md has the method and the sources of the data.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import relay
import tomlkit

SCARCE_ROLLOUTS = 700
TOKEN_TEST = 6  # tasks in metaopt's own test, since `score` judges every entry alike
LAST_CALL = 0.2  # dollars; the peers start no call with less left
MOST_ITERATIONS = 200  # GEPA goes on for ever once nothing fails
ANSWER = """import json, sys
sys.path.insert(0, sys.argv[1]); sys.dont_write_bytecode = True
from agent import run
for line in sys.stdin:
    try: print(json.dumps(run(json.loads(line))))
    except Exception as error: print(json.dumps(repr(error)))
"""


class Problem:
    def __init__(self, folder, tasks, scarce):
        self.folder, self.tasks, self.scarce = folder.resolve(), tasks.resolve(), scarce
        self.goal = (folder / "goal.md").read_text().strip()
        self.editable = "prompt.md" if (folder / "agent/prompt.md").exists() else "agent.py"
        rows = [json.loads(line) for line in tasks.read_text().splitlines()]
        train, val = (75, 65) if scarce else (len(rows) * 5 // 22,) * 2
        self.train, self.val = rows[:train], rows[train : train + val]
        self.test = rows[train + val :]


def answers(source, rows):
    given = "".join(json.dumps(row["input"]) + "\n" for row in rows)
    command = [sys.executable, "-I", "-c", ANSWER, source]
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    printed = [json.loads(line) for line in done.stdout.splitlines()]
    return printed or [done.stderr[-300:]] * len(rows)


def pass_rate(source, rows):
    pairs = zip(answers(source, rows), rows, strict=True)
    return sum(got == row["expected"] for got, row in pairs) / len(rows)


def save(rows, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def chat(port, **request):
    import openai

    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", timeout=3000)
    return client.chat.completions.create(model="relay", **request).choices[0].message


def run_metaopt(problem, out, port, dollars):
    """metaopt with its default settings."""
    shutil.copytree(problem.folder / "agent", out / "agent")
    splits = {"train": problem.train, "val": problem.val, "test": problem.test[:TOKEN_TEST]}
    for split, rows in splits.items():
        save(rows, out / f"{split}.jsonl")
    (out / "notes.md").write_text(problem.goal + "\n")
    price = {"input": 5.0, "output": 25.0, "cached_input": 0.5}
    url = f"http://127.0.0.1:{port}/v1"
    frontier = {"name": "relay", "base_url": url, "timeout": 3000, "price": price}
    config = {
        "agent": {"repo": "agent", "entry": "agent:run", "repeatable": True},
        "tasks": {split: f"{split}.jsonl" for split in splits},
        "fitness": {"kind": "exact" if isinstance(problem.train[0]["expected"], str) else "json"},
        "models": {"default": frontier},
        "budget": {"dollars": dollars},
    }
    if problem.editable == "prompt.md":
        solver = {"name": "solver", "base_url": os.environ["OPENAI_BASE_URL"], "concurrency": 1}
        solver["price"] = {"input": 0, "output": 0}
        config["models"] = {"default": solver, "analyzer": frontier, "editor": frontier}
        config["agent"]["editable"] = ["prompt.md"]
    if problem.scarce:
        config["budget"]["rollouts"] = SCARCE_ROLLOUTS + 2 * TOKEN_TEST
    (out / "metaopt.toml").write_text(tomlkit.dumps(config))
    for command in (["run"], ["export", "--dir", "best"]):
        subprocess.run([sys.executable, "-m", "metaopt", *command], cwd=out)


def run_gepa(problem, out, port, dollars):
    """Greedy parents, and minibatches that suit the prices far better than its default of 3."""
    import gepa

    file, paid = problem.editable, {}  # A repeated rollout is free, as in metaopt.

    def check_out(text, folder):
        shutil.copytree(problem.folder / "agent", folder, dirs_exist_ok=True)
        (folder / file).write_text(text)
        return folder

    def feedback(row, got):
        verdict = f"Expected {json.dumps(row['expected'])}"
        verdict = "Correct." if got == row["expected"] else verdict
        return {"Input": row["input"], "Output": json.dumps(got), "Feedback": verdict}

    class Adapter:
        propose_new_texts = None

        def evaluate(self, batch, candidate, capture_traces=False):
            text = candidate[file]
            new = [row for row in batch if (text, row["input"]) not in paid]
            with tempfile.TemporaryDirectory() as source:
                got = answers(check_out(text, Path(source)), new)
            paid.update(zip([(text, row["input"]) for row in new], got, strict=True))
            runs = [(row, paid[text, row["input"]]) for row in batch]
            scores = [float(got == row["expected"]) for row, got in runs]
            outputs = [got for _, got in runs]
            return gepa.EvaluationBatch(outputs, scores, runs if capture_traces else None)

        def make_reflective_dataset(self, candidate, batch, components):
            return {file: [feedback(row, got) for row, got in batch.trajectories]}

        def on_valset_evaluated(self, event):
            spent, val = relay.spent(out / "relay"), event["average_score"]
            step = out / f"steps/{spent:.2f}-rollouts{len(paid)}-val{val:.3f}"
            check_out(event["candidate"][file], step)

    def reflect(prompt):
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return chat(port, messages=messages).content

    def is_spent(state):
        out_of_rollouts = problem.scarce and len(paid) > SCARCE_ROLLOUTS - 50
        out_of_dollars = relay.spent(out / "relay") > dollars - LAST_CALL
        return out_of_rollouts or out_of_dollars or state.i > MOST_ITERATIONS

    adapter = Adapter()
    result = gepa.optimize(
        {file: (problem.folder / "agent" / file).read_text()},
        problem.train,
        problem.val,
        adapter=adapter,
        callbacks=[adapter],
        reflection_lm=reflect,
        stop_callbacks=is_spent,
        reflection_minibatch_size=25 if problem.scarce else 40,
        candidate_selection_strategy="current_best",
        reflection_prompt_template=f"{problem.goal}\n\nThis is {file}:\n```\n<curr_param>\n```\n\n"
        "Here are some of its runs, with feedback:\n```\n<side_info>\n```\n\n"
        "Write an improved version of the whole file, within ``` marks.",
    )
    check_out(result.best_candidate[file], out / "best")


def run_plain(problem, out, port, dollars):
    """One conversation with an unconfined shell. It sees train, and of val only the pass rate."""
    if problem.scarce:
        sys.exit("A shell's rollouts cannot be counted, so `plain` has no --scarce.")
    work = shutil.copytree(problem.folder / "agent", out / "best")
    save(problem.train, work / "train.jsonl")
    score = [sys.executable, Path(__file__).resolve(), "score", problem.folder, problem.tasks, work]
    (work / "val").write_text(f"#!/bin/sh\n{shlex.join(map(str, score))} --split val\n")
    (work / "val").chmod(0o755)
    parameters = {"type": "object", "properties": {"command": {"type": "string"}}}
    tool = {"type": "function", "function": {"name": "bash", "parameters": parameters}}
    system = (
        "You are a coding agent with a shell. Stay inside the working folder. Reply with no tool"
        " call when you are done."
    )
    request = (
        f"{problem.goal} The agent is agent.py, and train.jsonl holds training tasks, which the"
        " agent cannot read when it runs. `./val` prints the pass rate on held-out tasks."
    )
    messages = [{"role": "system", "content": system}, {"role": "user", "content": request}]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    while relay.spent(out / "relay") < dollars - LAST_CALL:
        message = chat(port, messages=messages, tools=[tool])
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or []:
            command = json.loads(call.function.arguments)["command"]
            output = subprocess.run(command, shell=True, cwd=work, **pipes).stdout
            messages.append({"role": "tool", "tool_call_id": call.id, "content": output[:27_000]})
        step = out / f"steps/{relay.spent(out / 'relay'):.2f}"
        ignored = shutil.ignore_patterns("train.jsonl", "val")
        shutil.copytree(work, step, ignore=ignored, dirs_exist_ok=True)
        if not message.tool_calls:
            break


ENTRIES = {"metaopt": run_metaopt, "gepa": run_gepa, "plain": run_plain}


def play(args):
    problem, out = Problem(args.problem, args.tasks, args.scarce), args.out.resolve()
    if args.entry == "score":
        print(f"{pass_rate(out, getattr(problem, args.split)):.1%}")
        return
    (out / "relay").mkdir(parents=True)
    threading.Thread(target=relay.serve, args=(out / "relay", args.port), daemon=True).start()
    try:
        ENTRIES[args.entry](problem, out, args.port, args.dollars)
    finally:
        (out / "relay/done").touch()
    rate, spent = pass_rate(out / "best", problem.test), relay.spent(out / "relay")
    print(f"{args.entry}: test {rate:.1%} for ${spent:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entry", choices=[*ENTRIES, "score"])
    for name in ("problem", "tasks", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("port", type=int, nargs="?")
    parser.add_argument("--dollars", type=float, default=5.0)
    scarce = f"75 train and 65 val tasks, and {SCARCE_ROLLOUTS} rollouts"
    parser.add_argument("--scarce", action="store_true", help=scarce)
    parser.add_argument("--split", default="test")
    parser.add_argument("--solver", help="the agent's own model, as `local = true` names it")
    args = parser.parse_args()
    with ExitStack() as stack:
        if args.solver:
            from metaopt.local import serve

            server = stack.enter_context(serve(args.solver))
            os.environ.update(OPENAI_BASE_URL=server.base_url, OPENAI_API_KEY=server.api_key)
        play(args)


if __name__ == "__main__":
    main()
