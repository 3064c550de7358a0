"""The mapper that keeps only a page's tables."""

from __future__ import annotations

import re
from typing import Literal

from metaopt.cdr.operators.registry import register_mapper


@register_mapper("extract_tables_from_html_mapper")
def extract_tables(
    text: str, output_mode: Literal["text"] = "text", text_output_format: Literal["tsv"] = "tsv"
) -> str:
    if not re.search("<table", text, re.IGNORECASE):
        return text
    from bs4 import BeautifulSoup

    tables = BeautifulSoup(text, "html.parser").find_all("table")
    if not tables:
        return text
    out = []
    for table in tables:
        rows = [
            "\t".join(cell.get_text(strip=True) for cell in cells)
            for row in table.find_all("tr")
            if (cells := row.find_all(["td", "th"], recursive=False))
        ]
        if rows:
            out.append("\n".join(rows))
    return "\n\n".join(out)
