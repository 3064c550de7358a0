"""From a user's files to rows, tasks and splits."""

from metaopt.tasks.columns import read_tasks, tasks_from_rows
from metaopt.tasks.files import SUFFIXES, TASK_SUFFIXES, iter_rows, read_rows
from metaopt.tasks.rows import Row
from metaopt.tasks.splits import load_splits, split_tasks
from metaopt.tasks.writing import write_rows

__all__ = [
    "SUFFIXES",
    "TASK_SUFFIXES",
    "Row",
    "iter_rows",
    "load_splits",
    "read_rows",
    "read_tasks",
    "split_tasks",
    "tasks_from_rows",
    "write_rows",
]
