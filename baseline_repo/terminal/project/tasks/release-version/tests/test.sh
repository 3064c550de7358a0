#!/bin/sh
(
set -e
diff -u - VERSION <<'EOF'
2.4.0
EOF
diff -u - CHANGES.md <<'EOF'
## 2.4.0

- Add export.

## 2.3.1

- Fix import.
EOF
diff -u - releases/index.txt <<'EOF'
2.3.0
2.3.1
2.4.0
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
