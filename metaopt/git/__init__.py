"""Candidates as git objects, kept in a bare repository of the run's own."""

from metaopt.git.vault import EXECUTABLE, REGULAR, SYMLINK, Changes, Entry, Vault, run_git

__all__ = ["EXECUTABLE", "REGULAR", "SYMLINK", "Changes", "Entry", "Vault", "run_git"]
