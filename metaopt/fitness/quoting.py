"""Showing an answer in feedback."""

import json


def quote(text: str, limit: int = 200) -> str:
    """Put a text in quotes, cut to its two ends when it is long."""
    if len(text) <= limit:
        return json.dumps(text, ensure_ascii=False)
    half = limit // 2
    return f"{quote(text[:half])} … {quote(text[-half:])} ({len(text):,} characters)"
