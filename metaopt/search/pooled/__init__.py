"""The default strategy: many edits share each rollout, and only their sum goes to the gate."""

from metaopt.search.pooled.loop import run

__all__ = ["run"]
