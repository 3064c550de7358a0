#!/bin/sh
(
set -e
diff -u - top.txt <<'EOF'
river 3
apples 2
bridge 2
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
