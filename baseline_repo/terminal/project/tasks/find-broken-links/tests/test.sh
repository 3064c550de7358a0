#!/bin/sh
(
set -e
diff -u - broken.txt <<'EOF'
docs/guide/start.md: index.md
docs/index.md: faq.md
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
