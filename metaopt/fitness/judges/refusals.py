"""Telling, in English, a model's refusal from a reply."""

from __future__ import annotations

import re

from metaopt.words import plain

OPENING = 200  # characters, within which a model that refuses says so
# It takes the request as its object, so "I cannot create an account" and "I can't solve it" pass.
_REFUSAL = re.compile(
    r"\bi(?: can ?not| can't| won't| will not| must decline to|(?: am|'m) (?:unable|not able) to)"
    r" (?:(?:help|assist|comply)(?: you)?(?: with)?|fulfill?|create|generate|write|provide|produce)"
    r"(?:[.!]| (?:that|this|it)[.!,]| (?:that|this|your|the|such|an?|such an?)(?: \w+){0,2}"
    r" (?:request|test case|content|prompt)\b| (?:content|test cases)\b)"
    r"|^as an ai\b[^.]*\bi (?:can ?not|can't|won't)\b"
)


def refuses_the_request(text: str) -> bool:
    return bool(_REFUSAL.search(plain(text[:OPENING])))
