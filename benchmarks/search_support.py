"""What the search benchmarks share: the arena's worlds, and the latency of a call."""

import json
import sys
from pathlib import Path

ARENA = Path(__file__).with_name("arena")
sys.path.insert(0, str(ARENA))

from problem import Problem  # noqa: E402
from world import World  # noqa: E402

__all__ = ["ARENA", "Problem", "latency", "load_worlds"]

SIGMA = 0.6


def load_worlds(seeds, file=ARENA / "worlds.json"):
    """By name, one world for each seed."""
    specs = json.loads(file.read_text())
    return {spec["name"]: [World(**spec, seed=seed) for seed in seeds] for spec in specs}


def latency(rng):
    """Log-normal, with a mean of 1 s; one call in a hundred takes over 3.3 s."""
    return rng.lognormvariate(-(SIGMA**2) / 2, SIGMA)
