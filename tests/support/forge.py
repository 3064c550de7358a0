"""Writes a run's record directly, for tests of what reads it."""

from dataclasses import asdict, replace

from click.testing import CliRunner

from metaopt.cli import main
from metaopt.git import REGULAR, CandidateRepo
from metaopt.git.snapshot import snapshot
from metaopt.records import Attempt, Member, Outcome, Rollout, Splits, Task
from metaopt.store import Store, next_run
from metaopt.store.state import BaselineSource, PairedResult


class Forge:
    """A run on `agent`, which stays "running" until it is finished."""

    def __init__(self, root, agent, left_out=(), splits=None):
        self.root, self.folder = root, next_run(root)
        self.folder.make("runs")
        self.store, self.repo = (
            Store(self.folder.database),
            CandidateRepo.open_for_writing(self.folder.git),
        )
        tree, source = snapshot(
            self.repo, agent, [root / "runs"], lambda file, _: "private" * (file.name in left_out)
        )
        self.baseline = self.tip = self.repo.commit(tree, None, "Baseline")
        self.store.save_tasks(splits or Splits(*([Task(s, s)] for s in ("train", "val", "test"))))
        self.put(source=BaselineSource(source.describe(), **asdict(source)), created=0, identity={})
        self.put(config={"fitness": {"kind": "exact"}}, status="running", baseline=self.baseline)
        self.store.save_member(Member(self.baseline, None, 0.1, self.store.spent()))

    def put(self, **facts):
        for key, value in facts.items():
            assert hasattr(self.store.state, key)
            setattr(self.store.state, key, value)

    def edit(self, files, summary="An edit", outcome="accepted", val=0.5, on=None, **fields):
        """`files` maps a path to its content, to its content and mode, or to None."""
        parent, number = on or self.tip, self.store.count_attempts() + 1
        changes = {path: self._entry(content) for path, content in files.items()}
        tree = self.repo.tree(changes, parent.tree)
        mutant = self.repo.commit(tree, parent, f"{summary}\n\nAttempt: {number}")
        attempt = Attempt(number, parent, "code", mutant, Outcome(outcome), summary=summary)
        self.store.save_attempt(replace(attempt, val=val, parent_val=0.1, **fields))
        if outcome == "accepted":
            self.store.save_member(Member(mutant, number, val, self.store.spent()))
        if outcome in ("accepted", "kept") and not on:
            self.tip = mutant
        return mutant

    def stack(self, parts, parent, val):
        number, summary = self.store.count_attempts() + 1, f"{len(parts)} kept edits"
        gate = Attempt(number, parent, "stack", self.tip, Outcome.ACCEPTED, summary=summary)
        self.store.save_attempt(replace(gate, parts=parts, val=val, parent_val=0.1))
        self.store.save_member(Member(self.tip, number, val, self.store.spent()))
        return self.tip

    def roll(self, candidate, task, passed, split="val", **fields):
        rollout = Rollout(candidate.tree, task, split, "", passed, float(passed), **fields)
        self.store.save_rollout(rollout, 0.0)
        return rollout

    def finish(self, low=0.1):
        gain = {"estimate": 0.3, "low": low, "high": 0.5}
        verdict = "improved" if low > 0 else "inconclusive"
        result = PairedResult(tasks=1, baseline=0.1, best=0.4, gain=gain, verdict=verdict)
        self.put(status="finished", stop_reason="edits", tested=[self.tip.tree], result=result)

    def cli(self, *args, status=0):
        arguments = [*map(str, args), "--config", str(self.root)]
        done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    def _entry(self, content):
        if content is None:
            return None
        content, mode = content if isinstance(content, tuple) else (content, REGULAR)
        return self.repo.blob(content if isinstance(content, bytes) else content.encode(), mode)
