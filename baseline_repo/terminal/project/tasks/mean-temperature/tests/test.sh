#!/bin/sh
(
set -e
diff -u - mean.txt <<'EOF'
23.0
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
