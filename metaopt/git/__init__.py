"""Candidates as git objects, kept in a bare repository of the run's own."""

from metaopt.git.command import run_git
from metaopt.git.repo import EXECUTABLE, REGULAR, SYMLINK, CandidateRepo, Changes, Entry

__all__ = ["EXECUTABLE", "REGULAR", "SYMLINK", "CandidateRepo", "Changes", "Entry", "run_git"]
