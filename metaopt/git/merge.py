"""Replaying an edit on another tree, by three-way merge."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from functools import lru_cache, partial
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from metaopt.git.repo import SYMLINK, CandidateRepo, Entry

MARKER_SIZE = 31  # longer than any conflict marker that a file may hold as content
CONFLICT = re.compile(
    rb"^<{%d}[^\n]*\n(.*?)^\|{%d}[^\n]*\n(.*?)^={%d}\r?\n(.*?)^>{%d}[^\n]*\n"
    % ((MARKER_SIZE,) * 4),
    re.DOTALL | re.MULTILINE,
)
LINE_END = re.compile(rb"(?<=\n)")
SENTENCE_END = re.compile(rb"(?<=\n)|(?<=\w[.!?])(?=[\s\"'])")
ENDS_A_SENTENCE = re.compile(rb"\w[.!?]\s*\Z")
# In these files a line does not depend on its neighbours, as a line of code does.
TEXT_SUFFIXES = (".md", ".txt", ".rst")
MOST_PIECES = 2000  # Comparing lines or sentences takes quadratic time.


class Hunk(NamedTuple):
    """The pieces from `start` to `end` of the old text give way to `new`."""

    start: int
    end: int
    new: bytes


def replay(repo: CandidateRepo, before: str, after: str, onto: str) -> str | None:
    """The tree `onto` with the edit from `before` to `after`, or None when they conflict."""
    merged = {}
    for path, theirs in repo.changes(before, after).items():
        base, ours = repo.entry(before, path), repo.entry(onto, path)
        if ours in (base, theirs):
            merged[path] = theirs
        elif base and ours and theirs and (both := _merge_file(repo, path, base, ours, theirs)):
            merged[path] = both
        else:
            return None
    return repo.tree(merged, onto)


@lru_cache(maxsize=4096)
def _merge_file(
    repo: CandidateRepo, path: str, base: Entry, ours: Entry, theirs: Entry
) -> Entry | None:
    contents = [repo.read(entry.sha) for entry in (ours, base, theirs)]
    if SYMLINK in (base.mode, ours.mode, theirs.mode) or any(b"\0" in c for c in contents):
        return None
    with TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for file, content in zip(paths, contents, strict=True):
            file.write_bytes(content + b"\n")  # or git would add one to a last line in conflict
        options = ("-p", "--diff3", f"--marker-size={MARKER_SIZE}")
        text = repo.git("merge-file", *options, *map(str, paths), with_exceptions=False)
    # Every other part is plain text; between them stand each conflict's three sides.
    parts = CONFLICT.split(text)
    resolve = _merge_records if path.endswith(".jsonl") else partial(_keep_both, path)
    resolved = [resolve(*parts[at : at + 3]) for at in range(1, len(parts), 4)]
    if not text or None in resolved:
        return None
    content = b"".join(plain + (hunk or b"") for plain, hunk in zip_longest(parts[::4], resolved))
    return repo.blob(content[:-1], theirs.mode if ours.mode == base.mode else ours.mode)


def _merge_records(ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """Resolves a conflict among JSONL records. One that both sides add is kept once."""
    mine, old, new = (
        {line.strip(): line for line in LINE_END.split(text) if line.strip()}
        for text in (ours, base, theirs)
    )
    removed, added = old.keys() - new.keys(), new.keys() - old.keys()
    if removed - mine.keys() and added - mine.keys():
        return None  # They may have rewritten a record that we rewrote or removed.
    # A replacement takes the place of the record that it replaces, since order may matter.
    at = next((at for at, record in enumerate(mine) if record in removed), len(mine))
    kept = [line for record, line in mine.items() if record not in removed]
    kept[at:at] = [line for record, line in new.items() if record in added - mine.keys()]
    return b"".join(kept)


def _keep_both(path: str, ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """Resolves a conflict in which both sides only add whole lines or whole sentences.

    Our side may also lack some prose, since an earlier edit that added it may have been left out.
    """
    for boundary in (LINE_END, SENTENCE_END):
        old, *sides = (list(filter(None, boundary.split(text))) for text in (base, ours, theirs))
        if max(map(len, (old, *sides))) > MOST_PIECES:
            return None
        our_hunks, their_hunks = (_hunks(old, side) for side in sides)
        if all(_adds(old, hunk) for hunk in their_hunks) and all(
            _adds(old, hunk) or _removes_prose(path, old, hunk) for hunk in our_hunks
        ):
            return _apply(old, [*our_hunks, *their_hunks])
    return None


def _hunks(old: list[bytes], new: list[bytes]) -> list[Hunk]:
    steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [Hunk(a, b, b"".join(new[c:d])) for step, a, b, c, d in steps if step != "equal"]


def _adds(old: list[bytes], hunk: Hunk) -> bool:
    """Whether a hunk puts whole lines between lines, or more text after a sentence."""
    between_lines = hunk.start == 0 or old[hunk.start - 1].endswith(b"\n")
    is_whole = hunk.new.endswith(b"\n") if between_lines else hunk.new[:1].isspace()
    return hunk.start == hunk.end and is_whole


def _removes_prose(path: str, old: list[bytes], hunk: Hunk) -> bool:
    removed = filter(bytes.strip, old[hunk.start : hunk.end])
    is_prose = path.endswith(TEXT_SUFFIXES) or all(map(ENDS_A_SENTENCE.search, removed))
    return is_prose and not hunk.new


def _apply(old: list[bytes], hunks: list[Hunk]) -> bytes | None:
    """The text with every hunk, or None if they overlap or would say one sentence twice."""
    pieces, last = [], Hunk(0, 0, b"")
    for hunk in sorted(dict.fromkeys(hunks), key=lambda hunk: hunk[:2]):
        repeated = set(SENTENCE_END.split(hunk.new)) & set(SENTENCE_END.split(last.new))
        if hunk.start < last.end or any(re.search(rb"\w", piece) for piece in repeated):
            return None
        pieces += [*old[last.end : hunk.start], hunk.new]
        last = hunk
    return b"".join([*pieces, *old[last.end :]])
