"""What the search keeps across restarts, beyond its attempts and rollouts."""

from __future__ import annotations

from dataclasses import dataclass, field

from metaopt.store.state import Key


@dataclass
class SavedSearch:
    panel: int = 0  # its size
    approaches: int = 0  # mutants that were written on the baseline alone
    base: list[str] | None = None  # the commit and tree under the stack, until its gate
    parent: list[str] | None = None  # likewise, of the sampled parent
    is_new_approach: bool = False  # The parent is the baseline, and gets one round.
    commits: list[int] = field(default_factory=list)  # in the stack
    adopted: list[int] = field(default_factory=list)  # those that an earlier screen kept
    declined: list[str] = field(default_factory=list)  # trees in which nothing fixable was found
    stop_reason: str = ""  # once only generalizing is left
    refused: list[int] = field(default_factory=list)  # members' commits that others did not keep
    # By tree: outcomes, tasks and counts of the rollouts that it took over from other trees.
    carried: dict[str, list[list[int]]] = field(default_factory=dict)


SAVED = Key[SavedSearch | None]("search", None, lambda saved: SavedSearch(**saved), vars)
