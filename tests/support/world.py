"""An agent with one rule for each kind of task, and an editor whose rules help, harm or idle."""

import random

import metaopt

KINDS = 12


class World:
    def __init__(self):
        self.rng = random.Random(0)

    def agent(self, files, text):
        """It is right by luck now and then, so its state changes whenever it is scored."""
        kind, rules = text.split()[0], " ".join(files.values())
        knows = f"know-{kind}-" in rules and f"harm-{kind}-" not in rules
        return "right" if knows or self.rng.random() < 0.02 else "wrong"

    def editor(self, files, brief):
        kinds = sorted({trace.task.input.split()[0] for trace in brief.failures})
        for kind in self.rng.sample(kinds, min(len(kinds), 3)):
            effect = self.rng.choice(["know"] * 4 + ["idle", "harm"])
            rule = f"{effect}-{kind}-{self.rng.randrange(10**6)}"
            files = {**files, f"{rule}.md": rule}
            yield metaopt.Commit(files, rule)

    def optimize(self, directory):
        splits = {
            split: [{"input": f"k{n % KINDS} {split}{n}", "expected": "right"} for n in range(24)]
            for split in ("train", "val", "test")
        }
        return metaopt.optimize(
            agent=self.agent,
            editor=self.editor,
            fitness="exact",
            files={"prompt.md": "start"},
            search={"temperature": 10, "workers": 1},
            budget={"edits": 5},
            directory=directory,
            **splits,
        )
