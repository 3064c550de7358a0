#!/bin/sh
(
set -e
python3 - <<'EOF'
from spans import merge
assert merge([]) == []
assert merge([(5, 6), (1, 5)]) == [(1, 6)]
assert merge([(1, 9), (2, 3), (11, 12)]) == [(1, 9), (11, 12)]
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
