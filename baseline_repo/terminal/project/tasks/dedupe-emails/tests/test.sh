#!/bin/sh
(
set -e
diff -u - unique.txt <<'EOF'
zoe@example.com
al@example.com
bo@example.org
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
