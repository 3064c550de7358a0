"""Reads a model's reply, which may stray from the format that it was asked for."""

import re

FLAGS = re.IGNORECASE | re.DOTALL
ANALYSIS = re.compile(r"\A\s*<analyze>.*?</analyze>", FLAGS)
STATUS = re.compile(r"<status>\s*(KEEP|DROP)\s*</status>", FLAGS)
TEXT = re.compile(r"<clean_text>(.*?)(?:</clean_text>|\Z)", FLAGS)


def tagged_answer(reply: str) -> str:
    """No status means KEEP, and no text tag means that the rest of the reply is the text."""
    reply = ANALYSIS.sub("", reply)
    status = found[1].upper() if (found := STATUS.search(reply)) else "KEEP"
    text = found[1] if (found := TEXT.search(reply)) else STATUS.sub("", reply).strip()
    return f"<status>{status}</status><clean_text>{text}</clean_text>"
