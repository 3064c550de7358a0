"""What each mechanism of the default search is worth, in the arena's simulated worlds.

    python benchmarks/search_ablation.py [--seeds 20] [--first-seed 0] [--only NAME ...]

Every row is the real search, through `metaopt.optimize`, with one mechanism patched out. All have
half the budget and the same seeds.
"""

import argparse
from contextlib import ExitStack
from statistics import mean, stdev
from unittest.mock import patch

import arena_entry
import numpy as np
from search_support import ARENA, Problem, load_worlds

from metaopt.search.pooled import loop, pace, results, scheduler
from metaopt.search.pooled.inference import effects
from metaopt.search.pooled.inference.beliefs import Beliefs
from metaopt.search.pooled.inference.flips import Flips


def at_random(flips, stakes, values=Flips.values):
    """As many rollouts as before, each for a random task and depth."""
    return np.random.default_rng(stakes.size).permutation(values(flips, stakes).T).T


def forgetful(self, commits, hid_everything=False, drop=Beliefs.drop):
    drop(self, commits, hid_everything=True)


ABLATIONS = {
    "everything": [],
    "rollouts at random": [(Flips, "values", at_random)],
    "one round at a time": [(pace, "WAVE", 1)],
    "evidence lost at each drop": [(Beliefs, "drop", forgetful)],
    "effects not learned": [(effects, "PRIOR_WEIGHT", 1e9)],
    "no fix of its own task": [(loop, "OWN_FIX", 0)],
    "nothing given up early": [(scheduler, "GIVING_UP", 0)],
    "results not refreshed": [(results, "REFRESH_SHARE", 0)],
}


def true_rates(worlds):
    problems = (Problem(world, world.budget // 2) for world in worlds)
    return [100 * w.true_rate(arena_entry.run(p)) for w, p in zip(worlds, problems, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=ABLATIONS, default=ABLATIONS)
    parser.add_argument("--worlds", nargs="+", help="by name; default: all seven")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    worlds = load_worlds(seeds, ARENA / "strong_editor.json") | load_worlds(seeds)
    worlds = {name: worlds[name] for name in args.worlds or worlds}
    whole = None
    for name in dict.fromkeys(["everything", *args.only]):
        with ExitStack() as patches:
            for change in ABLATIONS[name]:
                patches.enter_context(patch.object(*change))
            rates = {world: true_rates(seeded) for world, seeded in worlds.items()}
        whole = whole or rates
        changes = [a - b for w in rates for a, b in zip(rates[w], whole[w], strict=True)]
        row = "  ".join(f"{world} {mean(found):.1f}" for world, found in rates.items())
        error = stdev(changes) / len(changes) ** 0.5
        print(f"{name:28}{row}  change {mean(changes):+.1f} ± {error:.1f}", flush=True)


if __name__ == "__main__":
    main()
