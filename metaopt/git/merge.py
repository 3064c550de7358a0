"""Replaying an edit on another tree, by three-way merge."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

from metaopt.git.repo import SYMLINK, CandidateRepo, Entry

MARK = 31  # longer than any conflict marker that a file may hold as content
CONFLICT = re.compile(
    rb"^<{%d}[^\n]*\n(.*?)^\|{%d}[^\n]*\n(.*?)^={%d}\r?\n(.*?)^>{%d}[^\n]*\n" % ((MARK,) * 4),
    re.DOTALL | re.MULTILINE,
)
LINE = re.compile(rb"[^\n]*\n|[^\n]+")
WORD = re.compile(rb"[ \t]*\S+|\s")
LONGEST_WEAVE = 2000  # lines or words; the comparison takes quadratic time


def replay(repo: CandidateRepo, before: str, after: str, onto: str) -> str | None:
    """The tree `onto` with the edit from `before` to `after`, or None when they conflict."""
    merged = {}
    for path, theirs in repo.changes(before, after).items():
        base, ours = repo.entry(before, path), repo.entry(onto, path)
        if ours in (base, theirs):
            merged[path] = theirs
        elif base and ours and theirs and (both := _merge_file(repo, base, ours, theirs)):
            merged[path] = both
        else:
            return None
    return repo.tree(merged, onto)


@lru_cache(maxsize=4096)
def _merge_file(repo: CandidateRepo, base: Entry, ours: Entry, theirs: Entry) -> Entry | None:
    contents = [repo.read(entry.sha) for entry in (ours, base, theirs)]
    if SYMLINK in (base.mode, ours.mode, theirs.mode) or any(b"\0" in c for c in contents):
        return None
    with TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content + b"\n")  # or git would add one to a last line in conflict
        options = ("-p", "--diff3", f"--marker-size={MARK}")
        text = repo.git("merge-file", *options, *map(str, paths), with_exceptions=False)
    # Every other part is plain text; between them stand each conflict's three sides.
    parts = CONFLICT.split(text)
    woven = [_weave(*parts[at : at + 3]) for at in range(1, len(parts), 4)]
    if not text or None in woven:
        return None
    content = b"".join(plain + (hunk or b"") for plain, hunk in zip_longest(parts[::4], woven))
    return repo.blob(content[:-1], theirs.mode if ours.mode == base.mode else ours.mode)


def _weave(ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """Git calls changes that merely touch a conflict. Both are kept, by line or else by word."""
    for piece in (LINE, WORD):
        old = piece.findall(base)
        if len(old) > LONGEST_WEAVE:
            break
        changes = [*_changes(old, piece.findall(ours)), *_changes(old, piece.findall(theirs))]
        woven, done = [], 0
        for start, end, new in sorted(dict.fromkeys(changes), key=lambda change: change[:2]):
            if start < done:
                break
            woven += [*old[done:start], new]
            done = end
        else:
            return b"".join([*woven, *old[done:]])
    return None


def _changes(old: list[bytes], new: list[bytes]) -> list[tuple[int, int, bytes]]:
    """Each stretch of `old` that changes, and what takes its place."""
    steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [(a, b, b"".join(new[c:d])) for step, a, b, c, d in steps if step != "equal"]
