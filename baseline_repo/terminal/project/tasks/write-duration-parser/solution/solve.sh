#!/bin/sh
cat > durations.py <<'EOF'
import re


def seconds(text):
    if text.isdigit():
        return 60 * int(text)
    if not re.fullmatch(r'(\d+[dhms] ?)+', text):
        raise ValueError(text)
    units = {'d': 86400, 'h': 3600, 'm': 60, 's': 1}
    return sum(int(n) * units[unit] for n, unit in re.findall(r'(\d+)(\w)', text))
EOF
