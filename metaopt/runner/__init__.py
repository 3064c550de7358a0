"""Runs commands and Python functions in confined processes that die with the run."""

from metaopt.runner.access import Policy, find_python
from metaopt.runner.checkouts import Checkouts
from metaopt.runner.sandbox import Finished, Job, Sandbox

__all__ = ["Checkouts", "Finished", "Job", "Policy", "Sandbox", "find_python"]
