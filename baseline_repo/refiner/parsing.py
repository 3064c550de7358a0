"""Reads a status and a text out of a model's reply, or out of a tagged answer."""

import re

ANALYSIS = re.compile(r"\A\s*<analyze>.*?</analyze>\n*", re.DOTALL)
TAGGED = re.compile(
    r"\s*<status>(KEEP|DROP)</status>\s*<clean_text>(.*)</clean_text>\s*", re.DOTALL
)
LAST_LINE = re.compile(r"^[ *]*(KEEP|DROP)[ *.]*\s*\Z", re.MULTILINE)


def parse(reply: str) -> tuple[str, str]:
    """A reply that gives no status keeps its text."""
    reply = ANALYSIS.sub("", reply)
    if tagged := TAGGED.fullmatch(reply):
        return tagged[1], tagged[2]
    if last_line := LAST_LINE.search(reply):
        return last_line[1], reply[: last_line.start()].removesuffix("\n")
    return "KEEP", reply
