#!/bin/sh
cat > bills.py <<'EOF'
def split(cents, people):
    share, rest = divmod(cents, people)
    return [share + (n < rest) for n in range(people)]
EOF
