#!/bin/sh
(
set -e
python3 - <<'EOF'
from unittest import TestCase
from durations import seconds
assert [seconds(t) for t in ('90s', '1h30m', '2d 4h', '5')] == [90, 5400, 187200, 300]
for bad in ('', '1x', 'h', '1h nonsense'):
    TestCase().assertRaises(ValueError, seconds, bad)
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
