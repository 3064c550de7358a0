#!/bin/sh
(
set -e
python3 - <<'EOF'
from datetime import date
from months import add_months
assert add_months(date(2024, 1, 31), 1) == date(2024, 2, 29)
assert add_months(date(2024, 11, 15), 13) == date(2025, 12, 15)
assert add_months(date(2024, 3, 31), -4) == date(2023, 11, 30)
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
