#!/bin/sh
cat > paging.py <<'EOF'
def page(items, number, size):
    return items[(number - 1) * size : number * size]


def page_count(items, size):
    return max(1, -(-len(items) // size))
EOF
