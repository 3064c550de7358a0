"""Replaying an edit on another tree, by three-way merge."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from metaopt.git.vault import SYMLINK, Entry, Vault

MARK = 31  # longer than any conflict marker that a file may hold as content
CONFLICT = re.compile(
    rb"^<{%d}[^\n]*\n(.*?)^\|{%d}[^\n]*\n(.*?)^={%d}\r?\n(.*?)^>{%d}[^\n]*\n" % ((MARK,) * 4),
    re.DOTALL | re.MULTILINE,
)


def replay(vault: Vault, before: str, after: str, onto: str) -> str | None:
    """The tree `onto` with the edit from `before` to `after`, or None when they conflict."""
    merged = {}
    for path, theirs in vault.changes(before, after).items():
        base, ours = vault.entry(before, path), vault.entry(onto, path)
        if ours in (base, theirs):
            merged[path] = theirs
        elif base and ours and theirs and (both := _merge_file(vault, base, ours, theirs)):
            merged[path] = both
        else:
            return None
    return vault.tree(merged, onto)


@lru_cache(maxsize=4096)
def _merge_file(vault: Vault, base: Entry, ours: Entry, theirs: Entry) -> Entry | None:
    contents = [vault.read(entry.sha) for entry in (ours, base, theirs)]
    if SYMLINK in (base.mode, ours.mode, theirs.mode) or any(b"\0" in c for c in contents):
        return None
    with TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        options = ("-p", "--diff3", f"--marker-size={MARK}")
        text = vault.git("merge-file", *options, *map(str, paths), with_exceptions=False)
    # Two additions at one place are no real conflict: both are kept, in order.
    if not text or any(conflict[2] for conflict in CONFLICT.finditer(text)):
        return None
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    return vault.blob(CONFLICT.sub(lambda conflict: conflict[1] + conflict[3], text), mode)
