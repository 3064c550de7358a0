#!/bin/sh
cat > retrying.py <<'EOF'
def retry(function, tries):
    for _ in range(tries - 1):
        try:
            return function()
        except OSError:
            pass
    return function()
EOF
