#!/bin/sh
cat > dupes.py <<'EOF'
from collections import Counter


def repeated(items):
    return [item for item, times in Counter(items).items() if times > 1]
EOF
