#!/bin/sh
(
set -e
diff -u - packages.txt <<'EOF'
attrs==23.1
click==8.10
jinja2==3.1
rich==13.0
zipp==3.0
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
