"""Finds val and test tasks where they must not be: in a text, or among other tasks."""

from __future__ import annotations

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

from metaopt.records import Split, Splits, Task, leaves
from metaopt.run.answer_keys import AnswerKeys
from metaopt.store import Store
from metaopt.tasks.splits import gist

WORD = re.compile(r"\w+")
ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
ENTITY = re.compile(r"&#?\w{1,8};")
COMMON_INPUTS_TELLING = 3  # a common word turns up by chance; this many, each by its answer, do not


class HeldOut:
    """Finds val and test tasks, or their answers, in a text, however it is escaped or wrapped."""

    def __init__(self, splits: Splits) -> None:
        # An input that is also asked about a train task's files gives nothing away.
        known = {gist(task.input) for task in splits.train if task.workspace}
        tasks = [t for t in (*splits.val, *splits.test) if not (known and gist(t.input) in known)]
        inputs = [" ".join(_phrases(task.input)) for task in tasks]
        counts = Counter(chain.from_iterable(set(text.split()) for text in inputs))
        self._by_rarest_word: dict[str, list[Task]] = defaultdict(list)
        for task, text in zip(tasks, inputs, strict=True):
            if words := sorted(text.split(), key=len, reverse=True):
                self._by_rarest_word[min(words, key=counts.__getitem__)].append(task)
        self._asked = cache(lambda word: [_phrases(t.input) for t in self._by_rarest_word[word]])
        self._answers = AnswerKeys(splits, _words)

    def found_in(self, text: str) -> bool:
        words, short = _words(text), 0
        whole = _spaced(words)
        for word, task, asked in self._inputs_in(words, whole):
            if any(f" {word} " in phrase and _is_telling(phrase.strip()) for phrase in asked):
                return True
            answer = _phrases(task.expected)
            short += bool(answer) and _side_by_side(asked[-1], answer[0], whole)
            if short >= COMMON_INPUTS_TELLING:
                return True
        return self._answers.found_in(words)

    def quoted_in(self, text: str) -> Iterator[Task]:
        """The tasks whose inputs the text holds, even if by chance."""
        words = _words(text)
        return (task for _, task, _ in self._inputs_in(words, _spaced(words)))

    def _inputs_in(self, words: list[str], whole: str) -> Iterator[tuple[str, Task, list[str]]]:
        for word in sorted(self._by_rarest_word.keys() & words):
            for task, asked in zip(self._by_rarest_word[word], self._asked(word), strict=True):
                if all(phrase in whole for phrase in asked):
                    yield word, task, asked


def overlap(store: Store, tasks: Sequence[Task]) -> Counter[str]:
    """How many of `tasks` have the input of a task in each split of a run, as splitting sees it."""
    wanted = Counter(gist(task.question) for task in tasks)
    shared: Counter[str] = Counter()
    for split, given in store.task_inputs():
        if copies := wanted.pop(gist(given), 0):
            shared[split] += copies
    return shared


def splits_by_input(store: Store) -> dict[str, Split]:
    return {gist(given): split for split, given in store.task_inputs()}


def _words(text: str) -> list[str]:
    if "\\" in text:
        text = ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    if "&" in text:
        text = ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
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
