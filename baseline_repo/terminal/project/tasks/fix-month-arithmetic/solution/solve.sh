#!/bin/sh
cat > months.py <<'EOF'
from calendar import monthrange


def add_months(day, count):
    year, month = divmod(day.year * 12 + day.month - 1 + count, 12)
    return day.replace(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))
EOF
