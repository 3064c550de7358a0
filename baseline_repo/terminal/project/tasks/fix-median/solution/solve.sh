#!/bin/sh
cat > numstats.py <<'EOF'
def median(values):
    if not values:
        raise ValueError('no values')
    ordered, half = sorted(values), len(values) // 2
    return (ordered[half] + ordered[~half]) / 2
EOF
