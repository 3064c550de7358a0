#!/bin/sh
(
set -e
diff -u - settings.txt <<'EOF'
db.hosts.0=a
db.hosts.1=b
db.port=5432
db.tls=true
name=shop
owner=null
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
