#!/bin/sh
(
set -e
python3 - <<'EOF'
import signal
from dupes import repeated
assert repeated(['b', 'a', 'a', 'c', 'b']) == ['b', 'a'], 'the order changed'
signal.setitimer(signal.ITIMER_VIRTUAL, 1)
assert repeated([*range(200_000), 5]) == [5]
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
