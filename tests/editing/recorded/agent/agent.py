"""Turns a typed length of time into seconds."""

import re

SECONDS = {"second": 1, "minute": 60, "hour": 3600}


def run(text):
    found = re.search(r"(\d+) (second|minute|hour)", text)
    return str(int(found[1]) * SECONDS[found[2]]) if found else "0"
