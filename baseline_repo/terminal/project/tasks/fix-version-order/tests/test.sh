#!/bin/sh
(
set -e
python3 - <<'EOF'
from versions import latest
assert latest(['1.9.0', '1.10.0']) == '1.10.0'
assert latest(['v1.2.0', '1.3.0']) == '1.3.0'
assert latest(['2.0.0-rc2', '2.0.0']) == '2.0.0'
assert latest(['2.0.0-rc2', '2.0.0-rc10', '1.0.0']) == '2.0.0-rc10'
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
