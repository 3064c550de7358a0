#!/bin/sh
(
set -e
diff -u - missing.txt <<'EOF'
INV-0099
INV-0100
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
