"""Everything that a run records, apart from its git objects."""

from metaopt.store.database import Store
from metaopt.store.folders import (
    OUTPUT_FOLDERS,
    RunFolder,
    find_run,
    list_runs,
    next_run,
    output_paths,
)
from metaopt.store.state import Key

__all__ = [
    "OUTPUT_FOLDERS",
    "Key",
    "RunFolder",
    "Store",
    "find_run",
    "list_runs",
    "next_run",
    "output_paths",
]
