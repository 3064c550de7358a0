"""Replaying an edit on files that other edits have changed."""

import random

import pytest

from metaopt.git import CandidateRepo
from metaopt.git.merge import replay


@pytest.fixture
def merge(tmp_path):
    repo = CandidateRepo.open_for_writing(tmp_path)

    def run(*texts, path="agent.py"):
        trees = [repo.tree({path: repo.blob(text.encode())}) for text in texts]
        merged = replay(repo, *trees)
        return merged and repo.read(repo.entry(merged, path).sha).decode()

    return run


@pytest.mark.parametrize(
    ("before", "after", "onto", "expected"),
    [
        ("a\n", "a\nc\n", "a\nb\n", "a\nb\nc\n"),
        ("a\nb\n", "a\nb\nc\n", "a\n", None),
        ("y = x\n", "y = x / 100\n", "y = x * 0.01\n", None),
        ("y = x\n", "y = -x\n", "y = x + 1\n", None),
        ("f(a, b)\n", "f(a, c, b)\n", "f(a, d, b)\n", None),
        ("y = x\n", "y = x / 100\n", "y = x\ny *= 0.01\n", None),
        ("a\n", "a\ny /= 100\nc\n", "a\ny /= 100\nb\n", None),
        ("\n", "Add.\n", "Sort.\n", None),
        ('P = "Hi."\n', 'P = "Hi. Add."\n', 'P = "Hi. Sort."\n', 'P = "Hi. Sort. Add."\n'),
        ("a\r\n", "a\r\nc\r\n", "a\r\nb\r\n", "a\r\nb\r\nc\r\n"),
        ("a\r\nb\r\n", "a\r\nB\r\n", "A\r\nb\r\n", None),
        ("Be brief.\n", "Be brief. Add.\n", "Be brief. Sort.\n", "Be brief. Sort. Add.\n"),
        ("Be brief.", "Be brief. Add.", "Be brief. Sort.", "Be brief. Sort. Add."),
        ("a", "a\nc", "a\nb", "a\nb\nc"),
        ("", "c\n", "b\n", "b\nc\n"),
        ("a\nb\n", "a\n", "b\n", None),
        ("n = 1\n", "n = 2\n", "n = 3\n", None),
        ("a\nif x:\n  y\n", "a\nif x:\n  z\n  y\n", "a\n", None),
    ],
)
def test_changes_that_meet_are_both_kept_only_where_both_add(merge, before, after, onto, expected):
    assert merge(before, after, onto) == expected


@pytest.mark.parametrize("glue", [" ", "\n"])
def test_any_subset_of_additions_to_one_paragraph_can_be_stacked(merge, glue):
    rng = random.Random(0)
    sentences = ["Be brief.", *(f"Always mind rule {n}, and be brief." for n in range(6))]

    def text(numbers):
        return glue.join(sentences[n] for n in numbers) + "\n"

    for _ in range(4):
        stacked = [0]
        for n in sorted(rng.sample(range(1, 7), 3)):
            merged = merge(text(range(n)), text(range(n + 1)), text(stacked))
            stacked.append(n)
            assert merged == text(stacked)


def test_an_addition_to_a_prompt_outlives_the_line_above_it(merge):
    assert merge("- a\n- b\n", "- a\n- b\n- c\n", "- a\n", path="prompt.md") == "- a\n- c\n"


def test_a_merge_of_code_invents_no_line_and_loses_no_change(merge):
    rng = random.Random(0)
    base = [f"v{n} = x{n}\n" for n in range(4)]

    def edited(mark):
        lines, at = list(base), rng.randrange(4)
        longer = lines[at].replace("\n", f" * {mark}\n")
        lines[at : at + 1] = rng.choice([[], [longer], [lines[at], f"{mark}()\n"]])
        return lines

    conflicts = 0
    for _ in range(150):
        ours, theirs = edited("ours"), edited("theirs")
        merged = merge(*("".join(lines) for lines in (base, theirs, ours)))
        if merged is None:
            conflicts += 1
            assert min(len(ours), len(theirs)) <= len(base)
        else:
            kept, added = set(ours) & set(theirs), {*ours, *theirs} - set(base)
            assert sorted(merged.splitlines(keepends=True)) == sorted(kept | added)
    assert 0 < conflicts < 150


def test_added_records_that_share_a_sentence_are_both_kept(merge):
    first, second = (f'{{"input": "Clean it. Be exact. Text {n}"}}\n' for n in (1, 2))
    assert merge("", second, first, path="examples.jsonl") == first + second


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after", "onto", "expected"),
    [
        ("1", "1342", "123", "1234"),
        ("1", "12", "123", "123"),
        ("12", "14", "123", "143"),
        ("123", "423", "153", "453"),
        ("12", "124", "13", "134"),
        ("12", "1", "13", "13"),
        ("12", "14", "13", None),
    ],
)
def test_records_merge_unless_both_sides_replace_one(merge, end, before, after, onto, expected):
    def text(records):
        return records and "".join(record + end for record in records)

    assert merge(*map(text, (before, after, onto)), path="a.jsonl") == text(expected)
