#!/bin/sh
python3 - <<'EOF'
import re
from pathlib import Path
for file in map(Path, ('users.py', 'main.py', 'docs/api.md')):
    file.write_text(re.sub(r'\bfetch\b', 'fetch_user', file.read_text()))
EOF
