"""Replaying an edit on files that other edits have changed."""

import random

import pytest

from metaopt.git import CandidateRepo
from metaopt.git.merge import replay


@pytest.fixture
def merge(tmp_path):
    repo = CandidateRepo.open_for_writing(tmp_path)

    def run(*texts):
        trees = [repo.tree({"file": repo.blob(text.encode())}) for text in texts]
        merged = replay(repo, *trees)
        return merged and repo.read(repo.entry(merged, "file").sha).decode()

    return run


@pytest.mark.parametrize(
    ("before", "after", "onto", "expected"),
    [
        ("a\n", "a\nc\n", "a\nb\n", "a\nb\nc\n"),
        ("a\nb\n", "a\nb\nc\n", "a\n", "a\nc\n"),
        ("a\r\nb\r\n", "a\r\nB\r\n", "A\r\nb\r\n", "A\r\nB\r\n"),
        ("Be brief.\n", "Be brief. Add.\n", "Be brief. Sort.\n", "Be brief. Sort. Add.\n"),
        ("Be brief.", "Be brief. Add.", "Be brief. Sort.", "Be brief. Sort. Add."),
        ("a", "a\nc", "a\nb", "a\nb\nc"),
        ("", "c\n", "b\n", "b\nc\n"),
        ("a\nb\n", "a\n", "b\n", ""),
        ("n = 1\n", "n = 2\n", "n = 3\n", None),
        ("a\nif x:\n  y\n", "a\nif x:\n  z\n  y\n", "a\n", None),
    ],
)
def test_changes_that_only_touch_are_both_kept_and_those_that_overlap_conflict(
    merge, before, after, onto, expected
):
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
