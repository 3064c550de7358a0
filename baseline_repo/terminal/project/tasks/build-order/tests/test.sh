#!/bin/sh
(
set -e
diff -u - order.txt <<'EOF'
base
docs
util
zlib
lib
app
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
