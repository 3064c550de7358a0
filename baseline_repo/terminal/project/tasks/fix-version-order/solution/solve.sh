#!/bin/sh
cat > versions.py <<'EOF'
def latest(tags):
    def key(tag):
        number, _, candidate = tag.lstrip('v').partition('-rc')
        return [int(part) for part in number.split('.')], not candidate, int(candidate or 0)

    return max(tags, key=key)
EOF
