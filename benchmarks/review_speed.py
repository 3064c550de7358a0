"""Times the commands that read a run, on made-up records, while another thread writes to them.

python benchmarks/review_speed.py [ATTEMPTS ...]
"""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

from metaopt.git import CandidateRepo
from metaopt.records import Attempt, Member, Outcome, Rollout, Splits, Task
from metaopt.store import RunFolder, Store
from metaopt.store.state import BaselineSource

FILES, TASKS, ACCEPTED_SHARE, REPEATS = 500, 200, 0.02, 3
COMMANDS = ("status", "report", "log --all", "show", "diff", "runs", "review --no-serve")
WORDS = "the a prompt answer model task rule format step check reply text when must never".split()  # noqa: SIM905


def prose(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


def make_run(root, attempts):
    rng, folder = random.Random(0), RunFolder(root, "001")
    folder.make("runs")
    repo = CandidateRepo.open_for_writing(folder.git)
    files = {f"src/{n % 20}/{n}.md": repo.blob(prose(rng, 300).encode()) for n in range(FILES)}
    baseline = repo.commit(repo.tree(files), None, "Baseline")
    names = ("train", "val", "test")
    splits = Splits(*([Task(f"{s}{n}", prose(rng, 100)) for n in range(TASKS)] for s in names))
    with closing(Store(folder.database)) as store, store.atomic():
        store.save_tasks(splits)
        state = store.state
        state.baseline, state.source = baseline, BaselineSource("made up")
        state.status, state.created = "running", 0
        state.baseline_bytes = sum(map(repo.size, files.values()))
        members = [admit(store, rng, baseline, None, 0.2, splits.val)]
        for number in range(1, attempts + 1):
            parent, summary, why = rng.choice(members[-6:]), prose(rng, 8), prose(rng, 400)
            path = rng.choice(list(files))
            text = repo.read(repo.entry(parent.tree, path).sha) + f"\n{prose(rng, 60)}".encode()
            tree = repo.tree({path: repo.blob(text)}, parent.tree)
            mutant = repo.commit(tree, parent, f"{summary}\n\n{why}\n\nAttempt: {number}")
            outcome = Outcome.ACCEPTED if rng.random() < ACCEPTED_SHARE else Outcome.REJECTED
            val, told = 0.2 + 0.6 * number / attempts, (prose(rng, 15), summary, why)
            store.save_attempt(Attempt(number, parent, "code", mutant, outcome, *told, val=val))
            roll(store, rng, mutant, "train", rng.sample(splits.train, 8), val)
            if outcome is Outcome.ACCEPTED:
                members.append(admit(store, rng, mutant, number, val, splits.val))
    return folder, len(members), len(repo.lineage(members[-1].id)) - 1


def admit(store, rng, candidate, attempt, val, tasks):
    roll(store, rng, candidate, "val", tasks, val)
    store.save_member(Member(candidate, attempt, val, store.spent()))
    return candidate


def roll(store, rng, candidate, split, tasks, rate):
    answer = prose(rng, 150)
    for task in tasks:
        passed = rng.random() < rate
        told = {"feedback": answer[:60], "answers": [answer], "calls": 1, "dollars": 0.001}
        store.save_rollout(Rollout(candidate.tree, task.id, split, "", passed, passed, **told), 0)


@contextmanager
def kept_live(folder):
    done = threading.Event()

    def write():
        with closing(Store(folder.database)) as store:
            while not done.wait(0.02):
                store.save_rollout(Rollout("live", str(time.time()), "train", "", True, 1), 0)

    with folder.locked():
        (writer := threading.Thread(target=write)).start()
        try:
            yield
        finally:
            done.set()
            writer.join()


def time_command(root, command):
    """Median seconds of CPU, and on the clock."""
    samples = []
    for _ in range(REPEATS):
        used, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
        words = [sys.executable, "-m", "metaopt", *command.split()]
        subprocess.run(words, cwd=root, check=True, stdout=subprocess.DEVNULL)
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
        samples.append((cpu, time.monotonic() - started))
    return map(statistics.median, zip(*samples, strict=True))


def main(sizes):
    for attempts in sizes:
        with tempfile.TemporaryDirectory() as root:
            folder, members, depth = make_run(Path(root), attempts)
            megabytes = folder.database.stat().st_size / 1e6
            print(f"\n{attempts} attempts, {members} members, {depth} edits, {megabytes:.0f} MB")
            print(f"{'seconds':36}{'CPU':>6}{'clock':>8}")
            with kept_live(folder):
                for command in COMMANDS:
                    cpu, clock = time_command(root, command)
                    print(f"{command:36}{cpu:6.2f}{clock:8.2f}", flush=True)
            page = Path(root, "analysis/001/report.html")
            print(f"report.html: {page.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [200, 10_000])
