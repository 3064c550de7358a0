#!/bin/sh
python3 - <<'EOF'
from contextlib import suppress
from datetime import datetime
with open('iso.txt', 'w') as out:
    for line in open('dates.txt'):
        for form in ('%d/%m/%Y', '%Y-%m-%d', '%d %B %Y', '%d %b %Y'):
            with suppress(ValueError):
                print(datetime.strptime(line.strip(), form).date(), file=out)
EOF
