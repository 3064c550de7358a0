#!/bin/sh
python3 - <<'EOF'
import re
from pathlib import Path
links = [(page, to) for page in Path('docs').rglob('*.md') for to in re.findall(r'\]\(([^):]+)\)', page.read_text())]
open('broken.txt', 'w').writelines(sorted(f'{page}: {to}\n' for page, to in links if not (page.parent / to.split('#')[0]).exists()))
EOF
