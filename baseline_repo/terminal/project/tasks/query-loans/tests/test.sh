#!/bin/sh
(
set -e
diff -u - out.txt <<'EOF'
Sal,0
Ted,0
Uma,2
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
