#!/bin/sh
(
set -e
python3 - <<'EOF'
from unittest import TestCase
from unittest.mock import Mock
from retrying import retry
assert retry(Mock(side_effect=[OSError, 7]), 2) == 7
for error, calls in ((TimeoutError, 3), (KeyError, 1)):
    TestCase().assertRaises(error, retry, function := Mock(side_effect=error), 3)
    assert function.call_count == calls, error
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
