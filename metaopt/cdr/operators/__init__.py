"""The benchmark's 26 mappers and 7 filters, quirks included. Importing a module registers them."""

from metaopt.cdr.operators import figures, filters, latex, macros, privacy, prose, tables, web
from metaopt.cdr.operators.registry import (
    OPERATORS,
    Filter,
    Mapper,
    find_operator,
    load_plugins,
    register_filter,
    register_mapper,
)

__all__ = [
    "OPERATORS",
    "Filter",
    "Mapper",
    "figures",
    "filters",
    "find_operator",
    "latex",
    "load_plugins",
    "macros",
    "privacy",
    "prose",
    "register_filter",
    "register_mapper",
    "tables",
    "web",
]
