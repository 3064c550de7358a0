#!/bin/sh
(
set -e
find . -type f | sed 's|^./||' | LC_ALL=C sort > /logs/verifier/files
diff -u - /logs/verifier/files <<'EOF'
photos/2024/c.jpg
photos/Beach Day.jpg
photos/a.jpg
photos/notes.txt
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
