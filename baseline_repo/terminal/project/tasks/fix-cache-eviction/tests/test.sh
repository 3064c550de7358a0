#!/bin/sh
(
set -e
python3 - <<'EOF'
from lru import Cache
cache = Cache(2)
cache.put('a', 0)
cache.put('b', 2)
cache.put('b', 3)
assert cache.get('a') == 0, 'an update evicted an entry'
cache.put('c', 4)
assert [cache.get(key) for key in 'abc'] == [0, None, 4]
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
