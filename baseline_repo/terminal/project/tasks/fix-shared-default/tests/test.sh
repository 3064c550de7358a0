#!/bin/sh
(
set -e
python3 - <<'EOF'
from cart import Cart
Cart().add('pen')
assert Cart().items == []
given = ['ink']
cart = Cart(given)
cart.add('pad')
assert (given, cart.items) == (['ink'], ['ink', 'pad'])
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
