#!/bin/sh
python3 - <<'EOF'
from datetime import datetime
events = sorted((datetime.fromisoformat(at), name) for at, name in map(str.split, open('events.txt')))
open('order.txt', 'w').writelines(f'{name}\n' for _, name in events)
EOF
