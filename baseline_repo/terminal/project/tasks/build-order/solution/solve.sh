#!/bin/sh
python3 - <<'EOF'
needs = {line.split(':')[0]: set(line.split()[1:]) for line in open('deps.txt')}
left, done = set(needs).union(*needs.values()), []
while left:
    done.append(min(name for name in left if not needs.get(name, set()) & left))
    left.remove(done[-1])
open('order.txt', 'w').writelines(f'{name}\n' for name in done)
EOF
