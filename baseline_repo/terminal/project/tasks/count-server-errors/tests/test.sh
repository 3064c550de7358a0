#!/bin/sh
(
set -e
diff -u - answer.txt <<'EOF'
3
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
