#!/bin/sh
(
set -e
python3 - <<'EOF'
from unittest import TestCase
from numstats import median
given = [4, 1, 3, 2]
assert median(given) == 2.5, 'even length'
assert given == [4, 1, 3, 2], 'the argument changed'
assert median([5, 1, 3]) == 3
TestCase().assertRaises(ValueError, median, [])
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
