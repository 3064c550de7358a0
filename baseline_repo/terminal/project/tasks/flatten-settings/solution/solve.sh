#!/bin/sh
python3 - <<'EOF'
import json
def lines(value, path):
    if isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from lines(item, [*path, str(key)])
    else:
        yield '.'.join(path) + '=' + (value if isinstance(value, str) else json.dumps(value)) + '\n'
open('settings.txt', 'w').writelines(sorted(lines(json.load(open('settings.json')), [])))
EOF
