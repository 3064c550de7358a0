#!/bin/sh
(
set -e
find . -type f | sed 's|^./||' | LC_ALL=C sort > /logs/verifier/files
diff -u - /logs/verifier/files <<'EOF'
inbox/a.txt
inbox/b.txt
inbox/old/b.txt
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
