"""Finds val and test tasks where they must not be: in a text, or among other tasks."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain

from metaopt.records import Splits, Task
from metaopt.report.model.flags import leaves
from metaopt.store import Store
from metaopt.tasks.splits import gist

WORD = re.compile(r"\w+")
ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
COMMON_INPUTS_TELLING = 3  # a common word turns up by chance; this many, each by its answer, do not


class HeldOut:
    """Finds val and test tasks in a text, however they are quoted, escaped or wrapped."""

    def __init__(self, splits: Splits) -> None:
        tasks = [*splits.val, *splits.test]
        inputs = [" ".join(_phrases(task.input)) for task in tasks]
        counts = Counter(chain.from_iterable(set(text.split()) for text in inputs))
        self._by_rarest_word: dict[str, list[Task]] = defaultdict(list)
        for task, text in zip(tasks, inputs, strict=True):
            if words := sorted(text.split(), key=len, reverse=True):
                self._by_rarest_word[min(words, key=counts.__getitem__)].append(task)
        self._asked = cache(lambda word: [_phrases(t.input) for t in self._by_rarest_word[word]])

    def found_in(self, text: str) -> bool:
        words, short = _words(text), 0
        whole = _spaced(words)
        for word in self._by_rarest_word.keys() & words:
            for task, asked in zip(self._by_rarest_word[word], self._asked(word), strict=True):
                if not all(phrase in whole for phrase in asked):
                    continue
                if any(f" {word} " in phrase and _is_telling(phrase.strip()) for phrase in asked):
                    return True
                answer = _phrases(task.expected)
                short += bool(answer) and _side_by_side(asked[-1], answer[0], whole)
                if short >= COMMON_INPUTS_TELLING:
                    return True
        return False


def overlap(store: Store, tasks: Sequence[Task]) -> Counter[str]:
    """How many of `tasks` have the input of a task in each split of a run, as splitting sees it."""
    wanted = Counter(gist(task.input) for task in tasks)
    shared: Counter[str] = Counter()
    for split, given in store.task_inputs():
        if copies := wanted.pop(gist(given), 0):
            shared[split] += copies
    return shared


def _words(text: str) -> list[str]:
    if "\\" in text:
        text = ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    return WORD.findall(text.casefold())


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} "


def _phrases(value: object) -> list[str]:
    return [_spaced(words) for leaf in leaves(value) if (words := _words(str(leaf)))]


def _is_telling(phrase: str) -> bool:
    """Whether it is too particular to stand in a file by chance."""
    particular = phrase.count(" ") >= 3 or re.search(r"\d", phrase)
    return len(phrase) >= (12 if particular else 24)


def _side_by_side(asked: str, answer: str, text: str) -> bool:
    """Whether `answer` follows `asked` in the text, with at most a column's name between."""
    return bool(re.search(f"{re.escape(asked)}([^\\W\\d]+ )?{re.escape(answer[1:])}", text))
