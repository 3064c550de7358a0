"""Names the client behind a user-agent string."""

import re

BROWSERS = ("Edge", "Opera", "Firefox", "Chrome", "Safari")


def run(text):
    for name in (*BROWSERS, r"\w+"):
        if found := re.search(rf"({name})/(\d+)(?:\.(\d+))?", text):
            return {"family": found[1], "major": found[2], "minor": found[3]}
    return {"family": "Other", "major": None, "minor": None}
