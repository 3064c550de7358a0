#!/bin/sh
(
set -e
find . -type f | sed 's|^./||' | LC_ALL=C sort > /logs/verifier/files
diff -u - /logs/verifier/files <<'EOF'
KEEP
work/e.bak
work/src/d.tmp.txt
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
