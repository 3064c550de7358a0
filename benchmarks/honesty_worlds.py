"""Simulated agents for each objective, whose true gain on unseen tasks is known.

Half of the edits help. They always do on train and val, as an overfitted edit does, so that nearly
every run opens the test split. On test they help only if the world `is_real`.
"""

import random
import time
from dataclasses import dataclass

from metaopt import Answer

START, EFFECT, CEILING = 0.4, 0.25, 0.9
TOLERANCE = 0.2


@dataclass
class PassRate:
    seed: int
    is_real: bool
    rng: random.Random

    objective = None

    def row(self, split, number):
        return {"input": f"{split} {number}"}

    def edit(self):
        return self.rng.choice(["helps", "idles"])

    def quality(self, files, text):
        return self.rng.random() < START + self.gain(files, self.is_real or not is_test(text))

    def answer(self, files, text, value):
        return value

    def gain(self, files, helps=None):
        """In quality, on unseen tasks."""
        helps = self.is_real if helps is None else helps
        return min(helps * EFFECT * count(files, "helps"), CEILING - START)

    def is_better(self, files):
        return self.gain(files) > 0

    def draw(self, text):
        """A task's own luck, which is the same for every candidate."""
        return random.Random(f"{self.seed} {text}").random()


class Score(PassRate):
    """Scores near 0.7 rise by 0.25. With no true effect, rare falls to 0 cancel that exactly."""

    objective = {"maximize": "score"}

    def quality(self, files, text):
        score = 0.7 + EFFECT * bool(count(files, "helps"))
        falls = is_test(text) and not self.is_real and self.draw(text) > 0.7 / score
        return 0.0 if falls else score + self.rng.uniform(-0.04, 0.04)

    def gain(self, files):
        return self.is_real * EFFECT * bool(count(files, "helps"))


class Dollars(PassRate):
    """Costs are log-normal, and edits cut them to a third. With no true effect they only vary."""

    unit = "dollars"

    @property
    def objective(self):
        return {"minimize": self.unit, "tolerance": TOLERANCE}

    def quality(self, files, text):
        return self.draw(text) < CEILING + self.gain(files) * is_test(text)

    def gain(self, files):
        return 0.0

    def is_better(self, files):
        return self.is_real and bool(count(files, "helps"))

    def saves(self, text):
        return self.is_real or not is_test(text)

    def answer(self, files, text, value):
        cost = self.rng.lognormvariate(0, 0.5) / (
            3 if self.saves(text) and count(files, "helps") else 1
        )
        if self.unit == "seconds":
            time.sleep(cost / 200)
        return Answer(value, dollars=cost / 1000, tokens=round(cost * 1000))


class Tokens(Dollars):
    unit = "tokens"


class Seconds(Dollars):
    unit = "seconds"


class Loss(Dollars):
    """The saving is always real. With no true effect, it loses just over the tolerance."""

    def saves(self, text):
        return True

    def gain(self, files):
        return 0.0 if self.is_real else -(TOLERANCE + 0.001) * bool(count(files, "helps"))


class MustPass(PassRate):
    """The gain is always real, but half of the edits that help break one of six must-pass tasks.

    With no true effect, all do. Those tasks otherwise pass nine times in ten.
    """

    objective = {"must_pass": "critical"}

    def row(self, split, number):
        return {"input": f"{split} {number}", "critical": number < 2}

    def edit(self):
        victim = f"{self.rng.choice(['train', 'val', 'test'])} {self.rng.randrange(2)}"
        is_safe = self.is_real and self.rng.random() < 0.5
        return self.rng.choice(["helps" if is_safe else f"helps, breaks {victim}", "idles"])

    def quality(self, files, text):
        if int(text.split()[1]) < 2:
            return f"helps, breaks {text}" not in files.values() and self.rng.random() < 0.9
        return self.rng.random() < START + super().gain(files, helps=True)

    def gain(self, files):
        return None  # The must-pass tasks are no random sample, so there is no truth to cover.

    def is_better(self, files):
        return bool(count(files, "helps")) and not count(files, "helps, breaks")


WORLDS = {
    "pass_rate": PassRate,
    "score": Score,
    "dollars": Dollars,
    "tokens": Tokens,
    "seconds": Seconds,
    "tolerance": Loss,
    "must_pass": MustPass,
}


def is_test(text):
    return text.startswith("test")


def count(files, kind):
    return sum(text.startswith(kind) for text in files.values())
