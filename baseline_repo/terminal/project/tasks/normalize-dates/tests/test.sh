#!/bin/sh
(
set -e
diff -u - iso.txt <<'EOF'
2025-04-03
2025-12-01
2024-03-07
2023-01-31
2022-02-01
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
