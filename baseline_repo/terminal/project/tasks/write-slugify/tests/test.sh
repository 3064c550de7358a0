#!/bin/sh
(
set -e
python3 - <<'EOF'
from slugs import slugify
assert slugify('  Crème Brûlée!  ') == 'creme-brulee'
assert slugify('R&D, 2nd try') == 'r-and-d-2nd-try'
assert slugify('???') == 'untitled'
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
