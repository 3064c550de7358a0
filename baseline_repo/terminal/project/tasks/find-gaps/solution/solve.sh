#!/bin/sh
python3 - <<'EOF'
seen = {int(line[4:]) for line in open('invoices.txt')}
open('missing.txt', 'w').writelines(f'INV-{n:04}\n' for n in range(min(seen), max(seen)) if n not in seen)
EOF
