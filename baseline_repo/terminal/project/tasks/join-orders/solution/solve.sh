#!/bin/sh
python3 - <<'EOF'
import csv, json
active = {str(o['customer']) for o in map(json.loads, open('orders.jsonl')) if o['status'] != 'cancelled'}
idle = [c['name'] for c in csv.DictReader(open('customers.csv')) if c['id'] not in active]
open('idle.txt', 'w').writelines(f'{name}\n' for name in sorted(idle))
EOF
