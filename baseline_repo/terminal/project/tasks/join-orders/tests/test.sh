#!/bin/sh
(
set -e
diff -u - idle.txt <<'EOF'
Cy
Di
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
