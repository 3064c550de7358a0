"""Finds the answers of held-out tasks in a text that does not quote their inputs."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain

from metaopt.records import Splits, Task, leaves

Words = tuple[str, ...]

FEWEST = 3  # answers; fewer may stand beside their ids by chance
CHANCE = 1e-4  # that a text with no key in it pairs so many ids with their own answers
REACH, NEAR = 200, 8  # words from an id to its answer: at most, and with other ids between them
OPENING = 6  # words of an answer, by which it is known
LONG_ANSWER = 8  # words, which no list of names or labels would hold
SHORTEST_ANSWER = 6  # characters
SPLIT_PREFIX = re.compile(r"^(?:train|val|test)-")  # which ids get when splits reuse them


class Phrases:
    """Runs of words, to be looked for all at once."""

    def __init__(self, phrases: Iterator[Words]) -> None:
        self._phrases = set(filter(None, phrases))
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for phrase in self._phrases:
            self._lengths[phrase[0]].add(len(phrase))

    def find(self, words: Sequence[str]) -> list[tuple[int, Words]]:
        """Each occurrence, with its position."""
        lengths = self._lengths
        starts = [at for at, word in enumerate(words) if word in lengths]
        runs = ((at, tuple(words[at : at + n])) for at in starts for n in lengths[words[at]])
        return [(at, run) for at, run in runs if run in self._phrases]


class AnswerKeys:
    def __init__(self, splits: Splits, words: Callable[[str], list[str]]) -> None:
        def parts(task: Task) -> list[Words]:
            return [found for leaf in leaves(task.expected) if (found := tuple(words(str(leaf))))]

        tasks = list(chain(*splits))
        all_parts = list(map(parts, tasks))
        uses = Counter(chain.from_iterable(map(set, all_parts)))
        ids = [{tuple(words(i)) for i in (t.id, SPLIT_PREFIX.sub("", t.id))} for t in tasks]
        self._ids = Phrases(chain.from_iterable(ids))
        # Of an answer in several parts, the rarest says the most.
        answers = [min(p, key=lambda one: (uses[one], -len(one)), default=()) for p in all_parts]
        held = range(len(splits.train), len(tasks))
        self._keys: dict[Words, set[Words]] = defaultdict(set)
        for n in held:
            for name in ids[n] if answers[n] else ():
                self._keys[name].add(answers[n][:OPENING])
        self._openings = Phrases(chain.from_iterable(self._keys.values()))
        # Where most tasks share their answers, those are labels, which an agent has to list.
        own = [answers[n] for n in held if uses[answers[n]] == 1]
        own = own if len(own) > 0.8 * len(held) else []
        self._own = {answer for answer in own if len("".join(answer)) >= SHORTEST_ANSWER}
        self._own_phrases = Phrases(iter(self._own))

    def found_in(self, words: Sequence[str]) -> bool:
        return self._lists_answers(words) or self._pairs_ids(words)

    def _lists_answers(self, words: Sequence[str]) -> bool:
        """Whether it holds a few long answers, or is little else than most of the short ones."""
        found = {answer for _, answer in self._own_phrases.find(words)}
        if sum(len(answer) >= LONG_ANSWER for answer in found) >= FEWEST:
            return True
        holds_most = len(found) >= max(FEWEST, len(self._own) / 3)
        return holds_most and sum(map(len, found)) >= len(words) / 20

    def _pairs_ids(self, words: Sequence[str]) -> bool:
        """Whether ids stand by their own answers, and not just by answers, as in any table."""
        ids = self._ids.find(words)
        if len(self._keys.keys() & {name for _, name in ids}) < FEWEST:
            return False
        answers: dict[int, list[Words]] = defaultdict(list)
        for at, answer in self._openings.find(words):
            answers[at].append(answer)
        if not answers:
            return False
        windows = [defaultdict[Words, set[Words]](set) for _ in range(4)]
        starts = [-1, *(at for at, _ in ids), len(words)]
        for previous, (at, name), following in zip(starts, ids, starts[2:], strict=False):
            if name not in self._keys:
                continue
            end = at + len(name)
            spans = (
                range(end, min(following + 1, end + REACH)),
                range(max(previous, at - REACH), at),
                range(end, end + NEAR),
                range(at - NEAR, at),
            )
            for beside, places in zip(windows, spans, strict=True):
                beside[name].update(*(answers[place] for place in places if place in answers))
        return any(map(self._beats_chance, windows))

    def _beats_chance(self, beside: Mapping[Words, set[Words]]) -> bool:
        """Compares the ids that have their own answer beside them with a shuffle of the answers."""
        shares = Counter(chain.from_iterable(self._keys[name] for name in beside))
        right = sum(not self._keys[name].isdisjoint(found) for name, found in beside.items())
        if right < max(FEWEST, len(beside) / 2):
            return False
        size = len(beside)
        by_chance = sum(min(sum(shares[a] for a in found), size) for found in beside.values())
        rate, luck = right / size, by_chance / size**2
        if rate <= luck:
            return False
        # Chernoff's bound on a sum of independent trials.
        surprise = rate * math.log(rate / luck)
        surprise += (1 - rate) * math.log((1 - rate) / (1 - luck)) if rate < 1 else 0
        return size * surprise > -math.log(CHANCE)
