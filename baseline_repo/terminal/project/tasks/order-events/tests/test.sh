#!/bin/sh
(
set -e
diff -u - order.txt <<'EOF'
review
merge
deploy
alert
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
