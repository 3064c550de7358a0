"""What each mechanism of the default search is worth, in simulation.

    python benchmarks/search_ablation.py [--seeds 20] [--first-seed 0] [--only NAME ...]

Every row is the real search, through `metaopt.optimize`, with one mechanism patched out. All have
the same seeds, and half the budget in the arena's worlds. `named-causes` is from named_causes.py.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import mean, stdev

import arena_entry
import named_causes
import numpy as np
from search_support import ARENA, Problem, load_worlds

from metaopt.search.pooled import loop, pace, results, scheduler
from metaopt.search.pooled.dependencies import Dependencies
from metaopt.search.pooled.inference import beliefs, effects, task_states
from metaopt.search.pooled.inference.flips import Flips


def at_random(flips, stakes, values=Flips.values):
    """As many rollouts as before, each for a random task and depth."""
    return np.random.default_rng(stakes.size).permutation(values(flips, stakes).T).T


def forgetful(self, commits, hid_everything=False, drop=beliefs.Beliefs.drop):
    drop(self, commits, hid_everything=True)


def as_if_none_were_missed(self, count, price, worth_running=beliefs.Beliefs.worth_running):
    self._missed[:] = 0
    return worth_running(self, count, price)


ABLATIONS = {
    "everything": [],
    "rollouts at random": [(Flips, "values", at_random)],
    "evidence lost at each drop": [(beliefs.Beliefs, "drop", forgetful)],
    "one round at a time": [(pace, "WAVE", 1)],
    "nothing given up early": [(scheduler, "GIVING_UP", 0)],
    "dependencies not checked": [(Dependencies, "doubts", lambda *_: {})],
    "named tasks not favoured": [(beliefs, "ON_TARGET", 0)],
    "unmoved tasks run again": [(beliefs.Beliefs, "worth_running", as_if_none_were_missed)],
    "no fix of its own task": [(loop, "OWN_FIX", 0)],
    "effects not learned": [(effects, "PRIOR_WEIGHT", 1e9)],
    "task states not learned": [(beliefs, "PRIOR_TASKS", 1e9)],
    "one flaky state": [(task_states, "FLAKY", (0.5,))],
    "kept with no sign of a fix": [(beliefs, "SOME_SIGN", 0)],
    "no least gain": [(beliefs, "CLUTTER", 0)],
    "no discount on last rollouts": [(scheduler, "IDLE_DISCOUNT", 1)],
    "nothing held for last commits": [(pace, "LAST_SWEEP", 0)],
    "waves of any share": [(pace, "FEWEST_WAVES", 1)],
    "results not refreshed": [(results, "REFRESH_SHARE", 0)],
}
ABLATIONS["nothing learned"] = (
    ABLATIONS["effects not learned"] + ABLATIONS["task states not learned"]
)


def patch_out(name):
    """For good, so each row has processes of its own."""
    for change in ABLATIONS[name]:
        getattr(*change[:2])  # A renamed constant must not pass for one that does nothing.
        setattr(*change)


def true_rate(world):
    if isinstance(world, int):
        return named_causes.true_rate(world)
    return 100 * world.true_rate(arena_entry.run(Problem(world, world.budget // 2)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=ABLATIONS, default=ABLATIONS)
    parser.add_argument("--worlds", nargs="+", help="by name; default: all")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    worlds = load_worlds(seeds, ARENA / "strong_editor.json") | load_worlds(seeds)
    worlds |= load_worlds(seeds, ARENA / "more_worlds.json") | {"named-causes": seeds}
    worlds = {name: worlds[name] for name in args.worlds or worlds}
    whole = None
    for name in dict.fromkeys(["everything", *args.only]):
        with ProcessPoolExecutor(initializer=partial(patch_out, name)) as pool:
            rates = {world: list(pool.map(true_rate, seeded)) for world, seeded in worlds.items()}
        whole = whole or rates
        changes = [a - b for w in rates for a, b in zip(rates[w], whole[w], strict=True)]
        row = "  ".join(f"{world} {mean(found):.1f}" for world, found in rates.items())
        error = stdev(changes) / len(changes) ** 0.5
        print(f"{name:31}{row}  change {mean(changes):+.1f} ± {error:.1f}", flush=True)


if __name__ == "__main__":
    main()
