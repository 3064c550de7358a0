#!/bin/sh
(
set -e
python3 - <<'EOF'
import main, users
assert users.fetch_user('x') == 'X' and not hasattr(users, 'fetch')
EOF
diff -u - docs/api.md <<'EOF'
Call `fetch_user(name)` or `prefetch(names)`.
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
