"""Another repository's objects, read before any of them is taken in."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

from metaopt.git.command import bare_environment, run_git


def read_pack(pack: bytes) -> bytes:
    """The content of all its objects, one after another."""
    with TemporaryDirectory() as folder:

        def git(*args: str, stdin: bytes = b"") -> bytes:
            return run_git(Path(folder), "--git-dir=.", *args, stdin=stdin, env=bare_environment())

        git("init", "--quiet", "--bare", "--template=")
        git("index-pack", "--stdin", stdin=pack)
        return git("cat-file", "--batch", "--batch-all-objects")
