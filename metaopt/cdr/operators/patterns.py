"""What keeps the operators near linear in time.

A pattern that scans far and then fails would scan again from the next character. The patterns
here say `(*SKIP)` where every start before that point is bound to fail as well.
"""

from __future__ import annotations

import re

import regex

from metaopt.errors import InputError

_GROWTH = 10
_ALLOWANCE = 20_000_000


class TooCostly(InputError):
    """The operator's result or effort would be out of all proportion to the document."""


class Allowance:
    """A limit on work, for the few operators whose definition lets a small document blow up."""

    def __init__(self, text: str, cause: str) -> None:
        self._limit = self._left = _GROWTH * len(text) + _ALLOWANCE
        self._cause = cause

    def spend(self, characters: int) -> None:
        self._left -= characters
        if self._left < 0:
            raise TooCostly(
                f"{self._cause}: the work passes the limit of {self._limit:,} characters for a "
                "document of this size. Leave the document out, or drop this step."
            )


def replace(
    pattern: re.Pattern[str] | regex.Pattern[str], repl: str, text: str, custom: str | None = None
) -> str:
    """Substitute the user's `repl` for `pattern`, or for their `custom` pattern if given."""
    try:
        if custom is not None:
            bare = regex.sub(r"""(?s)\Ar(['"])(.+)\1\Z""", r"\2", custom)  # as YAML recipes have it
            pattern = regex.compile(bare, regex.DOTALL)
        return pattern.sub(repl, text)
    except (re.error, regex.error, IndexError) as error:
        raise InputError(f"`pattern` or `repl` is no valid regular expression: {error}.") from None
