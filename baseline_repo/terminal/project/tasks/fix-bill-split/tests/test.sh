#!/bin/sh
(
set -e
python3 - <<'EOF'
from bills import split
assert split(100, 3) == [34, 33, 33]
assert split(2, 4) == [1, 1, 0, 0]
assert split(-100, 3) == [-33, -33, -34]
assert sum(split(10**18 + 1, 7)) == 10**18 + 1
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
