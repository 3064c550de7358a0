"""`pooled`, `published` and GEPA on the refiner task, with one real model and one token budget.

    python benchmarks/real_model.py FOLDER [--only NAME ...] [--tokens 100000] [--seed 0]

Results gather in FOLDER, so the entrants can run one at a time. All of them use metaopt's sandbox,
fitness, cache and worked-example mutation, and differ only in the search. No search is given the
test tasks, so none keeps tokens back for them.
"""

import argparse
import asyncio
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import gepa

from metaopt.config import BudgetConfig, Price
from metaopt.records import Candidate
from metaopt.report.model.record import best_candidate
from metaopt.run.engine import start_engine
from metaopt.run.optimize import optimize_project
from metaopt.run.project import load_project
from metaopt.run.runs import choose_run, open_run
from metaopt.stats import paired_gain

CONFIG = Path(__file__).resolve().parent.parent / "metaopt.toml"
ENTRANTS = ("baseline", "gepa", "published", "pooled")
TOKENS_A_DOLLAR = 1e6
UNLIMITED = BudgetConfig()
TIE_BREAK = 0.1  # the weight of partial credit in GEPA's score; the test counts passes alone


class GepaAdapter:
    """GEPA's one component is the file of worked examples. It calls from a thread of its own."""

    def __init__(self, search):
        self.search, self.loop = search, asyncio.get_running_loop()
        self.path = search.context.config.agent.examples
        self.baseline = search.population.baseline

    def wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def tree(self, texts):
        repo = self.search.repo
        return repo.tree({self.path: repo.blob(texts[self.path].encode())}, self.baseline.tree)

    def texts(self, tree):
        repo = self.search.repo
        return {self.path: repo.read(repo.entry(tree, self.path).sha).decode()}

    async def tokens(self):
        return tokens_spent(self.search.store)

    def evaluate(self, batch, candidate, capture_traces=False):
        evaluator = self.search.evaluator
        rollouts = self.wait(evaluator.evaluate(self.tree(candidate), batch[0].split, batch, ""))
        scores = [(1 - TIE_BREAK) * r.passed + TIE_BREAK * r.score for r in rollouts]
        return gepa.EvaluationBatch(scores, scores, rollouts if capture_traces else None)

    def make_reflective_dataset(self, candidate, result, components):
        return {self.path: [{"rollout": rollout} for rollout in result.trajectories]}

    def propose_new_texts(self, candidate, dataset, components):
        async def propose():
            parent = Candidate(self.baseline.id, self.tree(candidate))
            evidence = [row["rollout"] for row in dataset[self.path]]
            with self.search.briefing(self.search.store.new_attempt(parent), evidence) as brief:
                return self.texts((await self.search.mutator.edit(brief, []))[-1].tree)
            return candidate

        return self.wait(propose())


async def search_with_gepa(project, run):
    """With GEPA's defaults. It may finish the iteration in which the budget ends."""
    tokens = project.config.budget.dollars * TOKENS_A_DOLLAR
    async with start_engine(project, run) as engine:
        adapter = GepaAdapter(await engine.search(UNLIMITED))
        result = await asyncio.to_thread(
            gepa.optimize,
            adapter.texts(run.baseline.tree),
            project.splits.train,
            project.splits.val,
            adapter=adapter,
            stop_callbacks=lambda _: adapter.wait(adapter.tokens()) >= tokens,
            logger=SimpleNamespace(log=lambda _: None),
            seed=project.config.search.seed,
        )
        return adapter.tree(result.best_candidate)


async def enter(name, project, test):
    if name in ("pooled", "published"):
        with open_run(await optimize_project(project, new=True)) as run:
            return await score(project, run, best_candidate(run.store).tree, test)
    with choose_run(project, new=True) as run:
        best = await search_with_gepa(project, run) if name == "gepa" else run.baseline.tree
        return await score(project, run, best, test)


async def score(project, run, tree, test):
    spent, tokens = run.store.spent(), tokens_spent(run.store)
    async with start_engine(project, run) as engine:
        evaluator = await engine.evaluator(UNLIMITED)
        rollouts = await evaluator.evaluate(tree, "test", test, "test")
    passes = [rollout.passed for rollout in rollouts]
    return {"tokens": tokens, "rollouts": spent.rollouts, "edits": spent.edits, "passes": passes}


def tokens_spent(store):
    spent = store.spent()
    return spent.input_tokens + spent.output_tokens


def project_for(name, default, folder, tokens, seed):
    """Val is halved: at so small a budget, whole sweeps would leave the peers few iterations."""
    config, each = default.config, 1e6 / TOKENS_A_DOLLAR
    model = config.models["default"].model_copy(update={"price": Price(input=each, output=each)})
    # The paper's loop takes one iteration at a time.
    search = {"strategy": name, "iterations": 1} if name == "published" else {}
    changes = {
        "models": {"default": model},
        "search": config.search.model_copy(update={**search, "seed": seed}),
        "budget": BudgetConfig(dollars=tokens / TOKENS_A_DOLLAR),
    }
    return replace(
        default,
        file=folder / name / CONFIG.name,
        config=config.model_copy(update=changes),
        splits=default.splits._replace(val=default.splits.val[::2], test=[]),
    )


def report(folder, test):
    files = {name: folder / f"{name}.json" for name in ENTRANTS}
    results = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    groups = [task.group for task in test]

    def lead(name, other):
        if name == other or not {name, other} <= results.keys():
            return ""
        gain = paired_gain(results[other]["passes"], results[name]["passes"], groups=groups)
        return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * value for value in gain))

    print("| Search | Tokens | Rollouts | Edits | Test | Over the baseline | `pooled` over it |")
    print("|---" * 7 + "|")
    for name, result in results.items():
        costs = " | ".join(f"{result[key]:,}" for key in ("tokens", "rollouts", "edits"))
        leads = f"{lead(name, 'baseline')} | {lead('pooled', name)}"
        print(f"| {name} | {costs} | {fmean(result['passes']):.1%} | {leads} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="*", choices=ENTRANTS, default=ENTRANTS)
    parser.add_argument("--tokens", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    default = load_project(CONFIG)
    folder = args.folder.resolve() / f"{args.tokens}-tokens-seed-{args.seed}"
    for name in args.only:
        project = project_for(name, default, folder, args.tokens, args.seed)
        project.root.mkdir(parents=True, exist_ok=True)
        result = asyncio.run(enter(name, project, default.splits.test))
        (folder / f"{name}.json").write_text(json.dumps(result))
    report(folder, default.splits.test)


if __name__ == "__main__":
    main()
