"""Kill -9 whole runs at random points, and count what is lost, paid twice or left running.

python benchmarks/kills.py [--kills 200] [--seed 0]
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.kills import run_with_kills


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, ordeals = random.Random(args.seed), []
    while (left := args.kills - sum(ordeal.kills for ordeal in ordeals)) > 0:
        strategy = ("pooled", "published")[len(ordeals) % 2]
        search = {"strategy": strategy, "iterations": None, "seed": len(ordeals)}
        with tempfile.TemporaryDirectory() as root:
            ordeals.append(run_with_kills(Path(root), rng, left, search=search))
        print(strategy, ordeals[-1]._replace(report=ordeals[-1].report["verdict"]), flush=True)
    faults = {
        name: sum(getattr(o, name) for o in ordeals) for name in ("lost", "paid_twice", "orphans")
    }
    print(f"{args.kills} kills over {len(ordeals)} runs: {faults}")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
