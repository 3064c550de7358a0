"""Simulated problems whose editor says which tasks each commit is for, as an analyzer does.

The arena's editors name none. Here a task is easy, unfixable, or needs one line of the prompt. A
commit adds that line, does nothing, or breaks a tenth of all tasks. Each seed draws its own sizes,
prices and noise, and a budget that is too small to run everything.
"""

import random
from collections import Counter, defaultdict
from statistics import mean
from tempfile import TemporaryDirectory

import metaopt

PRECISION = 0.6  # of the tasks that a commit is said to be for; the others are any failures
MOST_NAMED = 10
TRUTH_TASKS = 1000


def is_able(files, text):
    cause, tenth, _ = text.split()
    prompt = files["prompt.md"]
    return (cause == "easy" or f"know {cause}\n" in prompt) and f"harm {tenth} " not in prompt


def true_rate(seed):
    """In percent, of the agent that the search returns."""
    rng, tries = random.Random(seed), Counter()
    pick = rng.choice
    size, causes, per_round = pick([40, 100, 200]), pick([4, 10, 25]), pick([1, 4, 8])
    easy, unfixable, useless = pick([0.2, 0.4]), pick([0, 0.1, 0.3]), pick([0, 0.3, 0.6])
    flips, edit_cost = pick([0, 0, 0.025, 0.1]), pick([1, 4, 20, 100])

    def draw(name):
        hard = "riddle" if rng.random() < unfixable else f"cause{rng.randrange(causes)}"
        cause = "easy" if rng.random() < easy else hard
        return {"id": name, "input": f"{cause} {rng.randrange(10)} {name}"}

    def line_for(cause):
        tries[cause] += 1
        if cause != "riddle" and rng.random() >= useless:
            return f"know {cause}"
        return f"{pick(['pad', 'harm'])} {rng.randrange(10)} {cause} {tries[cause]}"

    def editor(files, brief):
        prompt, failing = files["prompt.md"], defaultdict(list)
        for task, _ in brief.failures:
            cause = task.input.split()[0]
            if cause != "easy" and f"know {cause}\n" not in prompt:
                failing[cause].append(task.id)
        ranked = sorted(failing, key=lambda cause: -len(failing[cause]) / (1 + tries[cause]) ** 2)
        for cause in ranked[:per_round]:
            prompt = prompt.replace(f"# {cause}\n", f"# {cause}\n{line_for(cause)}\n")
            named = [
                task if rng.random() < PRECISION else pick(brief.failures).task.id
                for task in failing[cause][:MOST_NAMED]
            ]
            yield metaopt.Commit({"prompt.md": prompt}, tasks=named)

    train, val, truth = (
        [draw(f"{split}{n}") for n in range(count)]
        for split, count in (("t", size), ("v", size), ("x", TRUTH_TASKS))
    )
    headings = ["riddle", *(f"cause{n}" for n in range(causes))]
    rounds = 3 + 2 * causes // per_round
    with TemporaryDirectory() as directory:
        files = metaopt.optimize(
            files={"prompt.md": "".join(f"# {heading}\n\n\n" for heading in headings)},
            agent=lambda files, text: is_able(files, text) != (rng.random() < flips),
            fitness=lambda task, answer: answer == "true",
            editor=editor,
            train=train,
            val=val,
            repeatable=not flips,
            rollout_cost=1,
            edit_cost=edit_cost,
            budget={"dollars": (6 if flips else 4.5) * size + rounds * edit_cost + 60},
            search={"workers": 1, "seed": seed},
            directory=directory,
        ).files
    return 100 * mean(is_able(files, task["input"]) for task in truth)
