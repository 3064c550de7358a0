#!/bin/sh
python3 - <<'EOF'
from pathlib import Path
seen = {}
for file in sorted(filter(Path.is_file, Path('inbox').rglob('*'))):
    if seen.setdefault(file.read_bytes(), file) != file:
        file.unlink()
EOF
