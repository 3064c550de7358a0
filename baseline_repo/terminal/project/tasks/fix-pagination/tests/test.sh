#!/bin/sh
(
set -e
python3 - <<'EOF'
from paging import page, page_count
assert page(list(range(7)), 2, 3) == [3, 4, 5]
assert [page_count([0] * n, 3) for n in (0, 6, 7)] == [1, 2, 3]
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
