#!/bin/sh
(
set -e
find . -type f | sed 's|^./||' | LC_ALL=C sort > /logs/verifier/files
diff -u - /logs/verifier/files <<'EOF'
receipts/2025-02/2025-01 hotel.txt
receipts/2025-03/taxi.txt
receipts/undated/tip.txt
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
