#!/bin/sh
python3 - <<'EOF'
import sqlite3
db = sqlite3.connect(':memory:')
db.executescript(open('library.sql').read())
rows = db.execute('SELECT name, (SELECT count(*) FROM loans WHERE member = id AND returned IS NULL) FROM members ORDER BY 1')
open('out.txt', 'w').writelines(f'{name},{count}\n' for name, count in rows)
EOF
