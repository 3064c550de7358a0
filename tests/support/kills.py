"""Kills a run at random points, and holds the result against the provider's own ledger."""

import json
import sqlite3
import threading
import time
from collections import Counter
from typing import NamedTuple

import psutil

from metaopt.store import list_runs
from support import toy as toys
from support.provider import Provider


class KillReport(NamedTuple):
    kills: int
    report: dict
    orphans: int
    lost: int  # finished rollouts, replies and attempts that a later start no longer had
    paid_twice: int  # calls beyond those that were in flight at a kill
    provider_calls: int


def finished(toy):
    if not list(toy.root.glob("runs/*/run.db")):
        return set(), 0
    conn = sqlite3.connect(list_runs(toy.root)[-1].database)
    queries = (
        "SELECT rowid, tree, task, trial, passed FROM rollouts",
        "SELECT id, scope, key FROM calls WHERE finished",
        "SELECT id, mutant, outcome FROM attempts WHERE outcome != 'running'",
    )
    assert conn.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
    rows = {tuple(row) for query in queries for row in conn.execute(query)}
    return rows, conn.execute("SELECT count(*) FROM calls WHERE NOT finished").fetchone()[0]


def run_with_kills(root, rng, most_kills, **tables):
    """Each kill comes a random moment after a random number of provider calls."""
    countdown, due = [0], threading.Event()

    def script(request):
        countdown[0] -= 1
        if countdown[0] == 0:
            due.set()
        return toys.model(request)

    with Provider(script) as provider:
        toy = toys.Toy.create(root, provider.url, **tables)
        kills, orphans, kept = 0, 0, set()
        while True:
            due.clear()
            countdown[0] = rng.randint(1, 16) if kills < most_kills else -1
            process = toy.start("run", "--json")
            if kills < most_kills and rng.random() < 0.15:  # while it starts up
                time.sleep(rng.uniform(0.3, 1.5))
                due.set()
            while process.poll() is None and not due.wait(0.05):
                pass
            time.sleep(rng.uniform(0, 0.03))
            if process.poll() is not None:
                break
            family = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            process.communicate()
            kills += 1
            orphans += len(survivors(family))
            kept |= finished(toy)[0]
        output, errors = process.communicate()
        assert process.returncode == 0, errors
    rows, in_flight = finished(toy)
    bought = Counter(row[1:] for row in rows if len(row) == 3 and ":" in (row[1] or ""))
    twice = max(len(provider.requests) - len(bought) - in_flight, 0) + bought.total() - len(bought)
    return KillReport(
        kills, json.loads(output), orphans, len(kept - rows), twice, len(provider.requests)
    )


def survivors(family, patience=15):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + patience
    while (family := list(filter(alive, family))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return family
