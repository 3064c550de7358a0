"""What more workers save in time and cost in pass rate, at equal spend, in simulated worlds.

    python benchmarks/search_workers.py [--seeds 12] [--first-seed 0] [--workers 1 16 64]

Every run has half of its world's budget, on the simulated clock of search_race.py.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, repeat
from statistics import stdev

from search_race import averaged, race_metaopt
from search_support import ARENA, load_worlds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 16, 64])
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    by_name = load_worlds(seeds, ARENA / "strong_editor.json") | load_worlds(seeds)
    worlds = list(chain(*by_name.values()))
    budgets = [{"dollars": world.budget // 2} for world in worlds]
    first = None
    with ProcessPoolExecutor() as pool:
        for workers in args.workers:
            results = list(pool.map(race_metaopt, worlds, repeat(workers), budgets))
            first = first or results
            changes = [now[0] - was[0] for now, was in zip(results, first, strict=True)]
            rate, took, _ = averaged(results)
            error = stdev(changes) / len(changes) ** 0.5
            print(f"{workers:3} workers: {rate:.1f} ± {error:.1f} in {took:.0f} s", flush=True)


if __name__ == "__main__":
    main()
