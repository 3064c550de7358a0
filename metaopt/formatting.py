"""Numbers, lists and tables as people read them."""

from __future__ import annotations

from collections.abc import Sequence

SHORT = 8  # characters of an id that are shown


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def points(change: float) -> str:
    return f"{100 * change:+.1f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def few(names: list[str], most: int = 4) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def money(dollars: float | None) -> str:
    if dollars is None:
        return "-"
    if not 0 < dollars < 0.1:
        return f"${dollars:,.2f}"
    return f"${float(f'{dollars:.2g}'):.10f}".rstrip("0")


def size(number: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(number) >= scale:
            return f"{number / scale:.1f} {unit}"
    return f"{number:.0f} B"


def figure(value: float | None, form: str = ",.3g") -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 999.5 else format(value, form)


def amount(value: float, unit: str) -> str:
    """A cost in dollars, tokens or seconds."""
    return money(value) if unit == "dollars" else f"{figure(value)} {unit}"


def one_line(text: str, limit: int = 100) -> str:
    line = " ".join(text[: 4 * limit].split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def columns(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """The first `left` columns are text, and the rest are figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
