#!/bin/sh
cat > slugs.py <<'EOF'
import re
import unicodedata


def slugify(title):
    plain = unicodedata.normalize('NFKD', title.replace('&', ' and ')).encode('ascii', 'ignore')
    return '-'.join(re.findall('[a-z0-9]+', plain.decode().lower())) or 'untitled'
EOF
