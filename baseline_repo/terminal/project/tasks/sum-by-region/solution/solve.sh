#!/bin/sh
python3 - <<'EOF'
import collections, csv
totals = collections.Counter()
for row in csv.DictReader(open('sales.csv')):
    totals[row['region'].strip().lower()] += float(row['amount'].replace(',', ''))
open('totals.txt', 'w').writelines(f'{r} {totals[r]:.2f}\n' for r in sorted(totals))
EOF
