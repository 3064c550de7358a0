"""A fitness that suits a table's answers."""

from __future__ import annotations

import re
from contextlib import suppress
from statistics import median
from typing import Any

from metaopt.fitness.reading.results import expected_number
from metaopt.fitness.structures import parse_json
from metaopt.formatting import few
from metaopt.onboarding.init.draft import Draft
from metaopt.records import as_text, leaves
from metaopt.tasks.choices import choices_in
from metaopt.tasks.rows import list_in_cell

MOST_LABELS, LONGEST_EXACT = 30, 80
# A list in such a column gives alternatives. In most others, the list is the answer.
ALTERNATIVES = re.compile(r"(?i)ideal|answers|aliases|references|targets|accept|golds")
# The authors of SQuAD, TriviaQA and OpenAI's evals forgive how an answer in words is written.
FORGIVING = re.compile(r"(?i)ideal|answers|aliases")
IN_WORDS = re.compile(r"[^\W_][\w\s'’\"“”.,:;%$£€&()/–—!?-]*")
MOSTLY = 0.9


def guess_fitness(
    column: str, answers: list[Any], inputs: list[Any], draft: Draft
) -> dict[str, Any]:
    lists = list(map(_as_list, answers))
    is_any = bool(ALTERNATIVES.search(column)) and any(each is not None for each in lists)
    is_any |= bool(lists) and all(each is not None and len(each) == 1 for each in lists)
    are_wordings = "answer" in column.lower() and _are_wordings(lists, inputs)
    if is_any := is_any or are_wordings:
        pairs = zip(answers, lists, strict=True)
        answers = [item for one, each in pairs for item in ([one] if each is None else each)]
    texts = [as_text(answer).strip() for answer in answers]
    if not texts:
        return {"kind": "exact"}
    table, reason = _for_texts(texts, inputs, are_wordings or bool(FORGIVING.search(column)))
    if reason:
        draft.found["Fitness"] = reason + (". Any one of a task's answers passes" if is_any else "")
    elif sum("\\" in text for text in texts) > len(texts) / 10:
        draft.to_do.append(
            "Some expected answers are formulas, which `numeric` does not compare and `exact`"
            ' compares by their spelling. Set fitness.kind to "judge", or write a grader.'
        )
    else:
        draft.to_do.append(
            "The expected answers are long, so few answers will equal them. Set fitness.kind to"
            ' "judge" and give a rubric, or write a grader and set it to "python" or "command".'
        )
    return table | ({"any_of": True} if is_any else {})


def _for_texts(texts: list[str], inputs: list[Any], forgives: bool) -> tuple[dict[str, Any], str]:
    """The [fitness] table, and the reason for it if it is likely to be right."""
    if all(map(_is_number, texts)):
        is_worked = median(map(len, texts)) > LONGEST_EXACT or "####" in texts[0]
        what = "worked solutions that mark a number" if is_worked else "numbers"
        return {"kind": "numeric"}, f"numeric, since the expected answers are {what}"
    if all(map(_is_structure, texts)):
        return {"kind": "json"}, "json, since the expected answers are objects or lists"
    listing = (choices_in("\n".join(map(as_text, leaves(given)))) for given in inputs)
    are_letters = all(re.fullmatch(r"\(?[A-J]\)?", text) for text in texts)
    if are_letters and 2 * sum(map(bool, listing)) > len(inputs):
        return {"kind": "choice"}, "choice, since the answers are letters of listed choices"
    is_latex = sum(bool(re.search(r"\\[a-z]+\{", text)) for text in texts) > len(texts) / 10
    if median(map(len, texts)) > LONGEST_EXACT or is_latex:
        return {"kind": "exact"}, ""
    if forgives and sum(bool(IN_WORDS.fullmatch(text)) for text in texts) >= MOSTLY * len(texts):
        return {"kind": "exact", "normalize": True}, "exact but for case, punctuation and articles"
    if len(labels := sorted(set(texts))) <= min(MOST_LABELS, len(texts) / 2):
        reason = f"exact in any letter case, for the labels {few(labels)}"
        return {"kind": "exact", "ignore_case": True}, reason
    return {"kind": "exact"}, "exact, since the expected answers are short"


def _are_wordings(lists: list[list[Any] | None], inputs: list[Any]) -> bool:
    """Whether lists give accepted answers, as in Natural Questions.

    One that holds numbers, or that sorts or picks from its input, is more likely the answer itself.
    """
    items = [item for each in lists for item in each or []]
    if not all(isinstance(item, str) for item in items) or all(map(_is_number, items)):
        return False
    pairs = zip(lists, map(as_text, inputs), strict=False)
    picked = [all(item in given for item in each) for each, given in pairs if each and each[1:]]
    return [] not in lists and 2 * sum(picked) <= len(picked)


def _as_list(answer: Any) -> list[Any] | None:
    if isinstance(answer, str) and answer.startswith("["):
        with suppress(ValueError):
            answer = list_in_cell(answer)
    return answer if isinstance(answer, list) else None


def _is_number(text: str) -> bool:
    """Whether an answer is a number. A leading zero marks a code, such as 007."""
    number = expected_number(text)
    return bool(number and number.unit in ("", "%") and not re.match(r"0\d", text))


def _is_structure(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(parse_json(text), dict | list)
    return False
