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
    commits: list[int] = field(default_factory=list)  # in the stack
    refused: list[int] = field(default_factory=list)  # members' commits that others did not keep
    # By tree: outcomes, tasks and counts of the rollouts that it took over from other trees.
    carried: dict[str, list[list[int]]] = field(default_factory=dict)


SAVED = Key[SavedSearch | None]("search", None, lambda saved: SavedSearch(**saved), vars)
