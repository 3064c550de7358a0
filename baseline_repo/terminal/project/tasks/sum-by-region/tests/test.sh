#!/bin/sh
(
set -e
diff -u - totals.txt <<'EOF'
east 7.00
north 12.50
south 1200.00
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
