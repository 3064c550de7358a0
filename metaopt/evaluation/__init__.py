"""Scores candidates on tasks, once each, and records it."""

from metaopt.evaluation.evaluator import Evaluator
from metaopt.evaluation.function_agent import FunctionAgent

__all__ = ["Evaluator", "FunctionAgent"]
