"""Limits on how far an agent may grow. Comments in code are free, so none is deleted to fit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pathspec import GitIgnoreSpec

from metaopt.git import CandidateRepo, Entry
from metaopt.git.files import decode, encode

# In any other file, such as a prompt, what looks like a comment may well reach a model.
CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".go", ".rs", ".java")


class SizeLimits:
    def __init__(
        self, repo: CandidateRepo, baseline: str, max_growth: int, max_chars: Mapping[str, int]
    ) -> None:
        self._repo = repo
        self._baseline = baseline
        self._max_growth = max_growth
        self._max_chars = max_chars
        self._specs = {pattern: GitIgnoreSpec.from_lines([pattern]) for pattern in max_chars}
        self._counted = lru_cache(maxsize=256)(self._without_comments)

    def describe(self, tree: str) -> str:
        limits = [f"The repo may grow by {self._max_growth - self._growth(tree):,} more bytes."]
        limits += [f"{p} may hold {chars:,} characters." for p, chars in self._max_chars.items()]
        return " ".join([*limits, "Comments in code do not count."])

    def excess(self, parent: str, tree: str) -> str | None:
        """The limit that the change from `parent` to `tree` passes, if any."""
        for path, entry in self._repo.changes(parent, tree).items():
            for pattern, limit in self._max_chars.items():
                if not self._specs[pattern].match_file(path):
                    continue
                chars = len(self._counted(path, entry))
                # A file that is over its limit already may still shrink.
                if chars > max(limit, len(self._counted(path, self._repo.entry(parent, path)))):
                    return (
                        f"{path} may hold {limit:,} characters (editor.max_chars), not {chars:,}."
                    )
        # Leaving comments out takes a lexer, which is needed only near the limit.
        is_near = self._repo.growth(self._baseline, tree) > self._max_growth
        if is_near and (over := self._growth(tree) - self._max_growth) > 0:
            return (
                f"The agent may grow {self._max_growth:,} bytes past the baseline"
                f" (editor.max_growth), and this is {over:,} more."
            )
        return None

    def _growth(self, tree: str) -> int:
        return sum(
            len(encode(self._counted(path, entry)))
            - len(encode(self._counted(path, self._repo.entry(self._baseline, path))))
            for path, entry in self._repo.changes(self._baseline, tree).items()
        )

    def _without_comments(self, path: str, entry: Entry | None) -> str:
        text = decode(self._repo.read(entry.sha)) if entry else ""
        if not path.endswith(CODE):
            return text
        from pygments.lexers import get_lexer_for_filename  # slow to import
        from pygments.token import Comment, is_token_subtype

        tokens: Iterable[tuple[int, Any, str]] = get_lexer_for_filename(
            path
        ).get_tokens_unprocessed(text)
        return "".join(value for _, kind, value in tokens if not is_token_subtype(kind, Comment))
